"""The scikit-learn estimator of cell-type proportions."""

from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from .._core.labels import label_array, labelled, output_library
from .._core.messages import warn
from .._core.resources import require_memory
from .._core.threads import single_threaded_blas
from .._core.types import Array, Table
from .._core.validation import (
    FLAG,
    LEVEL,
    NON_NEGATIVE,
    POSITIVE,
    POSITIVE_INTEGER,
    HasMethods,
    StrOptions,
    atomic_fit,
    validated,
)
from ._engine import Engine
from ._inference.batch import Task
from ._inference.intervals import absence, interval
from ._inference.plan import Options
from ._inference.profiles import profiles
from ._inference.sample import DIAGNOSTICS, Sample
from ._inputs.choices import read_markers
from ._inputs.expression import Expression
from ._inputs.pairing import Pairing
from ._inputs.proportions import are_proportions, measured_proportions, true_proportions
from ._inputs.rows import LabelledRows
from ._inputs.samples import Samples
from ._learn.markers import MarkerChoice, with_markers
from ._model.atlas import Atlas
from ._solver.slsqp import Stopping
from .pseudobulk import scoring_mixtures
from .reference import Reference

# In proportions. With fitted noise, the first is already far below the statistical error.
_NOISY_TOL, _EXACT_TOL = 1e-4, 1e-7


class ConvolutionDeconvolver(TransformerMixin, BaseEstimator):
    """Estimate the cell-type proportions of bulk expression samples.

    A sample is modelled as a weighted sum of one normal profile for each cell type. ``fit``
    learns those profiles from labelled cells or pure replicates, and ``predict`` finds each
    sample's most likely weights. Both take linear, not logged, expression with genes in columns.

    Parameters
    ----------
    reference : Reference, optional
        A signature matrix, known profiles, or another deconvolver's ``reference_``. ``fit`` then
        ignores its arguments.
    n_markers : int, "auto" or "all", default="auto"
        The most genes to pick for each type against all others; a third as many are added for
        each pair of types. "auto" is 60, but keeps every gene of a table with at most 500, and
        of a given ``reference`` that has correlations or is used without ``fit_noise``. It also
        keeps the markers of a ``reference`` that was fitted.
    markers : array-like or mapping, optional
        Your own marker genes, in place of ``n_markers``: names, positions if the genes have
        none, a boolean mask, or a mapping or table with each type's own. A warning names those
        that are not found.
    unknown : bool, default=False
        Whether to report, as a last type "unknown", the share that the reference lacks, such as a
        tumour's malignant cells. It needs 1,000 shared genes, and two counts a gene.
    type_groups : mapping, optional
        From a name to the types that are reported as their sum, such as ``{"T": ["CD4", "CD8"]}``.
        They are still fitted apart. The sum takes the place of its first type in every result.
    covariance : {"auto", "diagonal", "low_rank", "full"}, default="auto"
        The structure of the covariances that ``fit`` estimates. "auto" takes the simplest that no
        richer one clearly beats on held-out rows.
    fit_scale : bool, default=True
        Whether each sample has its own scale, so that its units do not matter.
    fit_noise : bool, default=True
        Whether each sample has its own gene-wise platform noise, with heavy tails. With neither
        scale nor noise, ``predict`` maximises :func:`loglik_multivariate`.
    cell_size : "reference", None or mapping, default="reference"
        Each type's RNA content. "reference" takes it from the reference rows' totals and gives
        cell fractions, as does a mapping from type to size. None gives RNA fractions.
    align_genes : bool, default=True
        Whether to match genes by name. If False, the columns must be exactly those of ``fit``.
    layer : str, optional
        The layer to read from an AnnData, in every method. The default is its ``X``.
    marker_bias : float or "auto", default="auto"
        The standard deviation of the log bias that a platform gives all of a type's markers
        together. No sample can reveal it, so it widens the intervals of samples that show
        gene-wise bias. "auto" makes it grow with each sample's misfit, and adds an absolute error
        that matters for rare types. It does not move the estimates.
    tol : float or "auto", default="auto"
        The distance from the optimum, in proportions, at which a fit stops. "auto" is 1e-4 with
        ``fit_noise``, far below the statistical error, and 1e-7 without.
    max_evals : int, default=500
        The most evaluations of the likelihood from one start.
    random_state : int or RandomState, optional
        Seeds the mixtures that ``score`` makes from labelled rows. Nothing else is random. None
        is a fixed seed, so that the candidates of a search meet the same mixtures.
    n_jobs : int, optional
        The joblib workers that share the samples. Results do not depend on it.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    cell_types_ : ndarray of shape (n_types,)
        The order of the columns of every result, with any groups and "unknown".
    reference_ : Reference
        All that was learnt, for reuse or to store. It shows the profiles on the markers.
    markers_ : ndarray of shape (n_markers,)
        The markers' positions among the distinct genes seen in ``fit``. Unless you gave them,
        ``unknown=True`` fits on markers of its own.
    n_features_in_ : int
        The number of columns seen in ``fit``, or of the given reference's genes.
    feature_names_in_ : ndarray of shape (n_genes,)
        Defined if ``X`` had text column names.

    Notes
    -----
    After ``set_output(transform="pandas")`` or ``"polars"``, or the same global setting, every
    table that a method returns is a labelled frame.

    Examples
    --------
    >>> from skdeconv.datasets import make_convolution
    >>> data = make_convolution(random_state=0)
    >>> model = ConvolutionDeconvolver().fit(data.cells, data.labels)
    >>> bool(np.abs(model.predict(data.bulk) - data.proportions).max() < 0.05)
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "reference": [Reference, None],
        "n_markers": [POSITIVE_INTEGER, StrOptions({"auto", "all"})],
        "markers": ["array-like", set, frozenset, Mapping, None],
        "unknown": [FLAG],
        "type_groups": [Mapping, None],
        "covariance": [StrOptions({"auto", "diagonal", "low_rank", "full"})],
        "fit_scale": [FLAG],
        "fit_noise": [FLAG],
        "cell_size": [StrOptions({"reference"}), HasMethods("keys"), None],
        "align_genes": [FLAG],
        "layer": [str, None],
        "marker_bias": [NON_NEGATIVE, StrOptions({"auto"})],
        "tol": [POSITIVE, StrOptions({"auto"})],
        "max_evals": [POSITIVE_INTEGER],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        reference: Reference | None = None,
        *,
        n_markers: int | str = "auto",
        markers: Any = None,
        unknown: bool = False,
        type_groups: Mapping[Any, Any] | None = None,
        covariance: str = "auto",
        fit_scale: bool = True,
        fit_noise: bool = True,
        cell_size: str | Mapping[Any, float] | None = "reference",
        align_genes: bool = True,
        layer: str | None = None,
        marker_bias: float | str = "auto",
        tol: float | str = "auto",
        max_evals: int = 500,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.reference = reference
        self.n_markers = n_markers
        self.markers = markers
        self.unknown = unknown
        self.type_groups = type_groups
        self.covariance = covariance
        self.fit_scale = fit_scale
        self.fit_noise = fit_noise
        self.cell_size = cell_size
        self.align_genes = align_genes
        self.layer = layer
        self.marker_bias = marker_bias
        self.tol = tol
        self.max_evals = max_evals
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @atomic_fit
    @single_threaded_blas()
    def fit(self, X: Table = None, y: Any = None, groups: Any = None, genes: Any = None) -> Self:
        """Learn the cell types' profiles, or adopt the given ``reference``.

        Parameters
        ----------
        X : array, sparse matrix, DataFrame or AnnData of shape (n_rows, n_genes)
            Single cells, best as raw counts, or replicates of pure samples, or one mean a type.
        y : array-like of shape (n_rows,) or str
            Each row's cell type, or the column of an AnnData's ``obs`` that holds it.
        groups : array-like of shape (n_rows,) or str, optional
            Each row's donor, so that the variation between donors is allowed for.
        genes : array-like of shape (n_genes,), optional
            The genes' names, where ``X`` has none.

        Returns
        -------
        self
        """
        self.__dict__.pop("feature_names_in_", None)
        if self.reference is None:
            atlas, halves = self._learn(X, y, groups, genes)
        else:
            atlas, halves = self._adopt(self.reference._atlas), None
        self.n_features_in_ = self._pairing.n_columns
        tol = self.tol
        if isinstance(tol, str):
            tol = _NOISY_TOL if self.fit_noise else _EXACT_TOL
        marker_bias = None if isinstance(self.marker_bias, str) else self.marker_bias
        flags = bool(self.fit_scale), bool(self.fit_noise), bool(self.unknown)
        options = Options(*flags, marker_bias, Stopping(tol, self.max_evals))
        self._engine = Engine(atlas, options, self.cell_size, self.type_groups)
        self._engine.warn_if_confounded(atlas.markers, "The markers", halves)

        is_as_given = self.reference is not None and atlas is self.reference._atlas
        self.reference_ = self.reference if is_as_given else Reference._wrap(atlas)
        self.cell_types_, self.markers_ = self._engine.types.reported.copy(), atlas.markers.copy()
        return self

    def _learn(self, X: Table, y: Any, groups: Any, genes: Any) -> tuple[Atlas, Array]:
        if y is None:
            raise ValueError(
                "Without a reference, ConvolutionDeconvolver requires y to be passed, but the "
                "target y is None. It holds the cell type of each row."
            )
        table = Expression(X, self.layer, genes)
        rows = LabelledRows(table, y, groups)
        atlas = rows.learn(self.n_markers, self.markers, self.covariance, bool(self.verbose))
        if rows.are_normalised and isinstance(self.cell_size, str):
            warn(
                "The rows of X all have the same total, so they no longer hold the cell sizes, and "
                "the results are RNA fractions. Pass raw counts or the sizes as cell_size, or set "
                "cell_size=None if RNA fractions are what you want."
            )
        self._pairing = Pairing(table.genes, table.n_columns, atlas.genes)
        labels = table.reader.labels
        if labels is not None and all(isinstance(label, str) for label in labels):
            self.feature_names_in_ = label_array(labels)
        return atlas, rows.halves

    def _adopt(self, atlas: Atlas) -> Atlas:
        choice: MarkerChoice = self.n_markers
        n_types, n_genes = atlas.profiles.means.shape
        if self.markers is not None:
            choice = read_markers(self.markers, atlas.genes, n_genes, n_types)
        self._pairing = Pairing(atlas.genes, n_genes, atlas.genes)
        return with_markers(atlas, choice, is_exact=not self.fit_noise)

    def calibrate(self, X: Table, proportions: Any) -> Self:
        """Learn one factor for each type from a few samples whose proportions were measured.

        Much of the error on a new study is the same in all its samples, and three measured ones
        remove most of that. Every later result is calibrated, and the factors become part of
        ``reference_``. A second call replaces the first, and a new ``fit`` forgets it.

        Parameters
        ----------
        X : array, sparse matrix, DataFrame or AnnData of shape (n_samples, n_genes)
            Bulk samples, processed like those that will be predicted.
        proportions : array-like or DataFrame of shape (n_samples, n_types), or list of str
            Fractions or percentages. A DataFrame's rows and columns are matched by label. A type
            that was not measured is NaN or has no column. A list names columns of an AnnData's
            ``obs``.

        Returns
        -------
        self

        Examples
        --------
        >>> from skdeconv.datasets import make_convolution
        >>> data = make_convolution(random_state=0)
        >>> bulk = data.proportions * [1, 1, 2] @ data.reference.means  # one type yields double
        >>> model = ConvolutionDeconvolver(data.reference).fit()
        >>> factors = model.calibrate(bulk[:5], data.proportions[:5]).reference_.calibration
        >>> float(round(factors[0] / factors[2]))
        2.0
        """
        samples, plain = self._read(X), self._engine.with_calibration(None)
        truth = measured_proportions(proportions, X, samples.table.n_rows, plain.types)
        estimates = plain.run(samples, Sample.proportions, self.n_jobs, bool(self.verbose))
        self._engine = plain.with_calibration(plain.calibration_for(estimates, truth))
        self.reference_ = Reference._wrap(self._engine.atlas)
        return self

    def predict(self, X: Table) -> Table:
        """Estimate each sample's proportions.

        Parameters
        ----------
        X : array, sparse matrix, DataFrame or AnnData of shape (n_samples, n_genes)
            Bulk samples or spatial spots, on a linear scale. NaN is a gene that was not measured.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_types)
            Rows sum to one. Columns follow ``cell_types_``. A sample that is empty, or lacks too
            many markers, is NaN and is named in a warning.
        """
        samples = self._read(X)
        return self._by_type(self._run(samples, Sample.proportions), samples)

    def transform(self, X: Table) -> Table:
        """The same as :meth:`predict`, for use as a step of a Pipeline.

        Parameters
        ----------
        X : array, sparse matrix, DataFrame or AnnData of shape (n_samples, n_genes)
            Bulk samples, as for :meth:`predict`.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_types)
        """
        return self.predict(X)

    @validated(level=[LEVEL])
    def predict_interval(self, X: Table, level: float = 0.95) -> tuple[Table, Table]:
        """Intervals for the proportions, with the reference's and the platform's error in them.

        Parameters
        ----------
        X : array, sparse matrix, DataFrame or AnnData of shape (n_samples, n_genes)
            Bulk samples, as for :meth:`predict`.
        level : float, default=0.95
            The share of true proportions that the intervals should hold.

        Returns
        -------
        lower, upper : ndarray or DataFrame of shape (n_samples, n_types)
        """
        samples = self._read(X)
        bounds = self._run(samples, partial(interval, level=level))
        return self._by_type(bounds[:, 0], samples), self._by_type(bounds[:, 1], samples)

    def test_absence(self, X: Table) -> Bunch:
        """Test that each type is absent from each sample, with the errors of the intervals.

        Parameters
        ----------
        X : array, sparse matrix, DataFrame or AnnData of shape (n_samples, n_genes)
            Bulk samples, as for :meth:`predict`.

        Returns
        -------
        Bunch
            ``statistic`` and ``pvalue``, each of shape (n_samples, n_types). A small p-value is
            evidence that the type is present. They are not adjusted for multiple tests.
        """
        samples = self._read(X)
        results = self._run(samples, absence)
        statistic, pvalue = (self._by_type(results[:, k], samples) for k in range(2))
        return Bunch(statistic=statistic, pvalue=pvalue)

    @validated(all_genes=[FLAG])
    def predict_profiles(self, X: Table, all_genes: bool = False) -> Array:
        """Each type's expression in each sample, in the reference's units.

        A gene's difference from the fitted mixture goes mostly to the type that dominates it. That
        includes its platform bias, so compare samples with each other, not with the reference.

        Parameters
        ----------
        X : array, sparse matrix, DataFrame or AnnData of shape (n_samples, n_genes)
            Bulk samples, as for :meth:`predict`.
        all_genes : bool, default=False
            Whether to return the genes of :meth:`shared_genes`, in place of the markers.

        Returns
        -------
        ndarray of shape (n_samples, n_types, n_genes)
            By default on the markers, ``reference_.genes``. With ``fit_noise``, never negative.
        """
        samples = self._read(X)
        genes = samples.shared if all_genes else self._engine.atlas.markers
        n_values = samples.table.n_rows * len(self.cell_types_) * len(genes)
        # Eight bytes each, in the batches and again in the result.
        require_memory(16 * n_values, "The profiles", "Pass fewer samples at a time.")
        return self._run(samples, partial(profiles, genes=genes), genes)

    def shared_genes(self, X: Table) -> Array:
        """The reference's genes that ``X`` has too: those of ``predict_profiles(all_genes=True)``.

        Parameters
        ----------
        X : array, sparse matrix, DataFrame or AnnData of shape (n_samples, n_genes)
            Bulk samples, as for :meth:`predict`.

        Returns
        -------
        ndarray of shape (n_shared,)
            In the reference's order and spelling, or positions if it has no names.
        """
        shared, genes = self._read(X).shared, self._engine.atlas.genes
        return shared if genes is None else genes[shared]

    def diagnose(self, X: Table) -> Bunch | Table:
        """Say how well the reference accounts for each sample.

        Parameters
        ----------
        X : array, sparse matrix, DataFrame or AnnData of shape (n_samples, n_genes)
            Bulk samples, as for :meth:`predict`.

        Returns
        -------
        Bunch of arrays of shape (n_samples,), or a DataFrame with those columns
            - ``converged``: whether the fit met its optimality conditions.
            - ``n_markers``: the markers that the sample has a value for.
            - ``log_likelihood``: at the optimum, without the 2π constant.
            - ``misfit``: squared Mahalanobis distance a marker. About 1 where the model holds,
              and wherever noise is fitted.
            - ``r2``: the share of the markers' variance explained, on a log-like scale.
            - ``noise``: the standard deviation of the genes' log platform bias.
            - ``unexplained``: the share of the signal, on all shared genes, that no mixture
              reproduces. It rises when the sample has a type that the reference lacks.
        """
        samples = self._read(X)
        columns = self._run(samples, Sample.diagnostics).T
        report = Bunch(**dict(zip(DIAGNOSTICS, columns, strict=True)))
        report.converged = report.converged == 1
        report.n_markers = np.nan_to_num(report.n_markers).astype(int)
        report.unexplained = samples.unexplained()
        return labelled(output_library(self), report, index=samples.table.index)

    def score(self, X: Table, y: Any) -> float:
        """Minus the root mean squared error of the proportions.

        Parameters
        ----------
        X : array, sparse matrix, DataFrame or AnnData of shape (n_rows, n_genes)
            Bulk samples, or labelled cells that ``fit`` did not see.
        y : array-like of shape (n_rows, n_types) or (n_rows,), str or list of str
            The samples' true fractions, or the cells' types, or the columns of an AnnData's
            ``obs`` that hold them. Cells are mixed into 30 samples. With ``unknown=True``, cells
            of a type that the reference lacks count as unknown.

        Returns
        -------
        float
            Over the samples that could be fitted.
        """
        samples = self._read(X)
        if are_proportions(y, X, samples.table.n_rows):
            truth = self._true_proportions(X, y, samples.table.n_rows)
        else:
            seed = 0 if self.random_state is None else self.random_state
            count_rna = self.cell_size is None
            bulk, truth = scoring_mixtures(samples.table, y, self._engine.types, count_rna, seed)
            samples = Samples(Expression(bulk), samples.targets, samples.atlas)
        return -float(np.sqrt(np.nanmean((self._run(samples, Sample.proportions) - truth) ** 2)))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns of :meth:`transform`.

        Parameters
        ----------
        input_features : array-like of str, optional
            Only checked. They must be the features of ``fit``, or name some of the reference's
            genes if genes are matched by name.

        Returns
        -------
        ndarray of shape (n_types,)
            The cell types, as text.
        """
        check_is_fitted(self)
        by_name = self.align_genes and input_features is not None
        if not (by_name and self._pairing.knows_any(label_array(input_features))):
            _check_feature_names_in(self, input_features, generate_names=False)
        return label_array(map(str, self.cell_types_.tolist()))

    def _true_proportions(self, X: Table, y: Any, n_samples: int) -> Array:
        """``y`` in the rows of ``X`` and the columns of ``cell_types_``. Displays use it too."""
        return true_proportions(y, X, n_samples, self._engine.types)

    def _read(self, X: Table) -> Samples:
        """Pair the columns of ``X`` with the reference's genes, by name where both have names."""
        check_is_fitted(self)
        table = Expression(X, self.layer)
        return Samples(table, self._pairing.targets(table, self.align_genes), self._engine.atlas)

    def _run(self, samples: Samples, task: Task, extra: Array | None = None) -> Array:
        return self._engine.run(samples, task, self.n_jobs, bool(self.verbose), extra)

    def _by_type(self, values: Array, samples: Samples) -> Table:
        return labelled(output_library(self), values, self.cell_types_, samples.table.index)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.target_tags.required = self.reference is None
        return tags
