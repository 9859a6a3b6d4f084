"""A fitted deconvolver without its scikit-learn manners: read, check, solve and warn."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from .._core.messages import listing, warn
from .._core.types import Array
from ._inference.batch import Task, analyse
from ._inference.plan import Options, Plan, Report, make_panel
from ._inputs.choices import read_sizes, read_types
from ._inputs.samples import Samples, require_genes_for_unknown
from ._learn.calibration import learn_factors
from ._learn.confounding import redundant_types, unstable_types
from ._model.atlas import Atlas, Calibration

# Enough batches to balance the workers, each short enough for a progress bar to move.
_BATCHES_PER_WORKER, _LARGEST_BATCH = 4, 250


class Engine:
    """An atlas, with the options that say how to fit samples to it and what to report."""

    def __init__(
        self, atlas: Atlas, options: Options, cell_size: Any, type_groups: Mapping | None
    ) -> None:
        self.atlas, self.options = atlas, options
        self.types = read_types(atlas.cell_types, options.unknown, type_groups)
        self._check_options()
        self.panel = make_panel(atlas, options.unknown)

        totals, errors, spreads = atlas.sizes
        if isinstance(cell_size, str):
            self.yields = np.ones_like(totals)
        else:  # the reference's sizes cancel out, and their errors with them
            given = 1 if cell_size is None else read_sizes(cell_size, atlas.cell_types)
            self.yields, errors = totals / given, 0 * errors
        # Correlated covariances already hold the variation in a row's total, which is no error at
        # all in an RNA fraction.
        spreads = spreads * (atlas.covariances.name == "diagonal" and cell_size is not None)
        self.sizes = atlas.sizes._replace(errors=errors, spreads=spreads)

    def _check_options(self) -> None:
        atlas, options = self.atlas, self.options
        if options.unknown:
            if not (options.fit_scale and options.fit_noise):
                raise ValueError("unknown=True needs fit_scale=True and fit_noise=True.")
            require_genes_for_unknown(len(atlas.usable), "the reference has")
        if atlas.calibration and len(atlas.calibration.factors) != len(self.types.fitted):
            raise ValueError(
                f"The reference was calibrated with unknown={not options.unknown}, and holds only "
                "for that. Pass the same, or use the reference from before calibrate."
            )
        if not options.fit_noise:
            nothing, each = np.zeros(len(atlas.markers)), np.ones(len(atlas.cell_types))
            if not np.isfinite(atlas.covariances.density(each, nothing, nothing).value):
                raise ValueError(
                    "The cell types' covariances sum to a singular matrix, so the exact model has "
                    "no density. Add to their diagonals, or set fit_noise=True."
                )

    def warn_if_confounded(self, markers: Array, subject: str, halves: Array | None = None) -> None:
        """Name the types that ``markers`` cannot tell apart, or that ``halves`` mix up."""
        fit_scale, members = self.options.fit_scale, self.types.members
        sets = redundant_types(self.atlas.profiles.means[:, markers], fit_scale)
        if halves is not None and not sets:
            sets = unstable_types(self.atlas, halves, fit_scale)
        # Within one reported group, the split does not matter.
        if sets := [one for one in sets if members[:, one].any(axis=1).sum() > 1]:
            names = "; ".join(listing(self.atlas.cell_types[one], 10) for one in sets)
            warn(
                f"{subject} cannot tell these cell types apart: {names}. Their sum is sound, but "
                "not how it is split. Report it with type_groups, or add reference cells."
            )

    def calibration_for(self, estimates: Array, truth: Array) -> Calibration:
        """What brings uncalibrated estimates close to the truth. A group's types share a factor."""
        fitted = ~np.isnan(estimates[:, 0])
        factors, errors = learn_factors(estimates[fitted], truth[fitted])
        n_samples = np.isfinite(truth[fitted]).sum(axis=0)
        learnt = (by_group @ self.types.members for by_group in (factors, errors, n_samples))
        return Calibration(self.yields, *learnt)

    def with_calibration(self, calibration: Calibration | None) -> Self:
        engine = copy(self)
        engine.atlas = replace(self.atlas, calibration=calibration)
        return engine

    def run(
        self,
        samples: Samples,
        task: Task,
        n_jobs: int | None,
        verbose: bool,
        extra: Array | None = None,
    ) -> Array:
        """Each sample's result of ``task``, or NaN. It may read the ``extra`` genes too."""
        atlas, options, n_rows = self.atlas, self.options, samples.table.n_rows
        yields, factors = self.yields, np.ones(len(self.types.fitted))
        if atlas.calibration:
            yields, factors = atlas.calibration.yields, atlas.calibration.factors
        report = Report(yields, self.sizes, self.types.members, factors, atlas.calibration)
        cohorts = samples.cohorts(self.panel, options, extra)
        usual, *_ = cohorts
        markers = usual.panel.genes[usual.panel.markers]
        if len(found := np.intersect1d(markers, samples.shared)) < len(markers):
            self.warn_if_confounded(found, "The markers in X")
        size = min(-(-n_rows // (_BATCHES_PER_WORKER * effective_n_jobs(n_jobs))), _LARGEST_BATCH)
        rows = np.concatenate([cohort.rows for cohort in cohorts])

        def jobs() -> Iterator[Any]:
            with tqdm(total=len(rows), desc="Deconvolving", disable=not verbose) as progress:
                for alike, panel in cohorts:
                    for some, block in samples.batches(alike, panel.genes, size):
                        yield delayed(analyse)(Plan(panel, options, report), block, task)
                        progress.update(len(some))

        # Memory maps would be read-only, for which Numba compiles its kernels anew.
        batches = Parallel(n_jobs, batch_size=1, max_nbytes=None)(jobs())

        results = np.full((n_rows, *batches[0].results.shape[1:]), np.nan)
        ends = np.cumsum([len(batch.results) for batch in batches])
        for some, batch in zip(np.split(rows, ends[:-1]), batches, strict=True):
            results[some] = batch.results
        for field, (message, category) in _WARNINGS.items():
            flagged = np.sort(rows[np.concatenate([getattr(batch, field) for batch in batches])])
            if len(flagged):
                warn(message.format(samples.table.name_rows(flagged)), category)
        return results


_WARNINGS: dict[str, tuple[str, type[Warning]]] = {
    "false_zeros": (
        "Sample {} is zero on genes that every cell type expresses strongly, as when a join of "
        "tables fills in zeros. All its zeros are taken as not measured. Use NaN for those.",
        UserWarning,
    ),
    "unexplained": (
        "The reference cannot explain sample {}, whose proportions mean little. Check its gene "
        "names and its tissue, look at diagnose(), or allow for other cells with unknown=True.",
        UserWarning,
    ),
    "not_converged": (
        "The fit did not converge for sample {}. Raise max_evals, or check with diagnose() that "
        "the reference suits it.",
        ConvergenceWarning,
    ),
}
