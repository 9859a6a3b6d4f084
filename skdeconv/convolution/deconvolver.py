"""The scikit-learn estimator of cell-type proportions."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from operator import methodcaller
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch, Tags
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from .._core.resources import require_memory
from .._core.threads import single_threaded_blas
from .._core.types import Array, Table
from .._core.validation import check_level
from ._inference.parallel import share_out
from ._inference.sample import DIAGNOSTICS, Model, Sample
from ._inputs.align import Bulk, can_match, check_positions
from ._inputs.expression import Expression, column_names, read_expression
from ._learn.profiles import atlas_from_reference, atlas_from_rows
from ._solver.convergence import Settings
from .reference import Reference, read_sizes
from .scoring import read_proportions, scoring_mixtures


class ConvolutionDeconvolver(TransformerMixin, BaseEstimator):
    """Estimate the cell-type proportions of bulk expression samples.

    A sample is modelled as a weighted sum of one normal profile for each cell type. ``fit``
    learns those profiles from labelled cells or pure replicates, and ``predict`` finds each
    sample's most likely weights. Both take linear, not logged, expression with genes in columns.

    Parameters
    ----------
    reference : Reference, optional
        Profiles to use as they are. ``fit`` then ignores its arguments.
    n_markers : int, "auto" or "all", default="auto"
        The most genes to pick for each type against all others; a third as many are added for
        each pair of types. "auto" is 60, but keeps every gene of a table with at most 500, and
        of a given ``reference`` that has correlations or is used without ``fit_noise``.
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
    marker_bias : float, default=0.2
        The standard deviation of the log bias that a platform gives all of a type's markers
        together. No sample can reveal it, so it widens the intervals of samples that show
        gene-wise bias. It does not move the estimates.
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
        The order of the columns of every result.
    reference_ : Reference
        The profiles on the markers.
    markers_ : ndarray of shape (n_markers,)
        The markers' positions among the distinct genes seen in ``fit``.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_genes,)
        Defined if ``X`` had text column names.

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
        "n_markers": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto", "all"})],
        "covariance": [StrOptions({"auto", "diagonal", "low_rank", "full"})],
        "fit_scale": ["boolean"],
        "fit_noise": ["boolean"],
        "cell_size": [StrOptions({"reference"}), HasMethods("keys"), None],
        "align_genes": ["boolean"],
        "marker_bias": [Interval(Real, 0, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})],
        "max_evals": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        reference: Reference | None = None,
        *,
        n_markers: int | str = "auto",
        covariance: str = "auto",
        fit_scale: bool = True,
        fit_noise: bool = True,
        cell_size: str | Mapping[Any, float] | None = "reference",
        align_genes: bool = True,
        marker_bias: float = 0.2,
        tol: float | str = "auto",
        max_evals: int = 500,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.reference = reference
        self.n_markers = n_markers
        self.covariance = covariance
        self.fit_scale = fit_scale
        self.fit_noise = fit_noise
        self.cell_size = cell_size
        self.align_genes = align_genes
        self.marker_bias = marker_bias
        self.tol = tol
        self.max_evals = max_evals
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Table = None, y: Any = None, groups: Any = None, genes: Any = None) -> Self:
        """Learn the cell types' profiles, or adopt the given ``reference``.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_rows, n_genes)
            Single cells, best as raw counts, or replicates of pure samples.
        y : array-like of shape (n_rows,)
            Each row's cell type.
        groups : array-like of shape (n_rows,), optional
            Each row's donor, so that the variation between donors is allowed for.
        genes : array-like of shape (n_genes,), optional
            The genes' names, where ``X`` is not a DataFrame.

        Returns
        -------
        self
        """
        self._validate_params()
        with single_threaded_blas():
            if self.reference is not None:
                atlas = atlas_from_reference(self.reference, self.n_markers, not self.fit_noise)
                self._columns, n_columns = atlas.genes, atlas.means.shape[1]
            elif y is None:
                raise ValueError(
                    "Without a reference, ConvolutionDeconvolver requires y to be passed, but the "
                    "target y is None. It holds the cell type of each row."
                )
            else:
                table = read_expression(X, genes)
                options = self.n_markers, self.covariance, bool(self.verbose)
                atlas = atlas_from_rows(table, y, groups, *options)
                self._columns, n_columns = table.genes, table.values.shape[1]
            self._atlas, self.reference_, self.markers_ = atlas, atlas.reference, atlas.markers
            self.cell_types_ = atlas.reference.cell_types.copy()
            self._model = self._make_model()
            atlas.warn_if_confounded(slice(None), self.fit_scale, "The markers")

        self.n_features_in_ = n_columns
        names = column_names(X) if self.reference is None else None
        if names is not None and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = names
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _make_model(self) -> Model:
        signature, sizes = self.reference_._signature, self.reference_._sizes
        if not self.fit_noise:
            signature.check_density_exists()
        if isinstance(self.cell_size, str):
            yields, errors = np.ones_like(sizes.totals), sizes.errors
        else:  # the reference's sizes cancel out, and their errors with them
            given = 1 if self.cell_size is None else read_sizes(self.cell_size, self.cell_types_)
            yields, errors = sizes.totals / given, 0 * sizes.errors
        tol = (1e-4 if self.fit_noise else 1e-7) if isinstance(self.tol, str) else self.tol
        settings = Settings(self.fit_scale, self.fit_noise, tol, self.max_evals)
        selected = len(self.markers_) < self._atlas.means.any(axis=0).sum()
        return Model(signature, settings, yields, errors, sizes.spreads, self.marker_bias, selected)

    def predict(self, X: Table) -> Array:
        """Estimate each sample's proportions.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_genes)
            Bulk samples. NaN is a gene that was not measured.

        Returns
        -------
        ndarray of shape (n_samples, n_types)
            Rows sum to one. Columns follow ``cell_types_``.
        """
        return self._map(self._read(X))

    def transform(self, X: Table) -> Array:
        """The same as :meth:`predict`, but it follows ``set_output``."""
        return self.predict(X)

    def predict_interval(self, X: Table, level: float = 0.95) -> tuple[Array, Array]:
        """Profile-likelihood intervals, with the reference's and the platform's error in them.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_genes)
        level : float, default=0.95

        Returns
        -------
        lower, upper : ndarray of shape (n_samples, n_types)
        """
        check_level(level)
        bounds = self._map(self._read(X), methodcaller("interval", level))
        return bounds[:, 0], bounds[:, 1]

    def test_absence(self, X: Table) -> Bunch:
        """Test, by the likelihood ratio, that each type is absent from each sample.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_genes)

        Returns
        -------
        Bunch
            ``statistic`` and ``pvalue``, each of shape (n_samples, n_types). A small p-value is
            evidence that the type is present. They are not adjusted for multiple tests.
        """
        results = self._map(self._read(X), Sample.absence)
        return Bunch(statistic=results[:, 0], pvalue=results[:, 1])

    def predict_profiles(self, X: Table) -> Array:
        """Each type's most probable expression in each sample, in the reference's units.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_genes)

        Returns
        -------
        ndarray of shape (n_samples, n_types, n_markers)
            On the genes of ``reference_``.
        """
        bulk = self._read(X)
        n_values = bulk.cells.n_rows * self.reference_.means.size
        require_memory(16 * n_values, "The profiles", "Pass fewer samples at a time.")
        return self._map(bulk, methodcaller("profiles", self._model.signature, bulk.found))

    def diagnose(self, X: Table) -> Bunch:
        """Say how well the reference accounts for each sample.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_genes)

        Returns
        -------
        Bunch of arrays of shape (n_samples,), which ``pandas.DataFrame`` accepts
            - ``converged``: whether the fit met its optimality conditions.
            - ``n_markers``: the markers that the sample has a value for.
            - ``log_likelihood``: at the optimum, without the 2π constant.
            - ``misfit``: squared Mahalanobis distance a marker. About 1 where the model holds,
              and always where noise is fitted.
            - ``r2``: the share of the markers' variance explained, on a log-like scale.
            - ``noise``: the standard deviation of the genes' log platform bias.
            - ``unexplained``: the share of the signal, on all shared genes, that no mixture
              reproduces. It rises when the sample has a type that the reference lacks.
        """
        bulk = self._read(X)
        report = Bunch(**dict(zip(DIAGNOSTICS, self._map(bulk, Sample.diagnostics).T, strict=True)))
        report.converged = report.converged == 1
        report.n_markers = np.nan_to_num(report.n_markers).astype(int)
        report.unexplained = bulk.unexplained()
        return report

    def score(self, X: Table, y: Any) -> float:
        """Minus the root mean squared error of the proportions.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_rows, n_genes)
            Bulk samples, or labelled cells that ``fit`` did not see.
        y : array-like of shape (n_rows, n_types) or (n_rows,)
            The samples' true proportions, or the cells' types. Cells are mixed into 30 samples.

        Returns
        -------
        float
        """
        check_is_fitted(self)
        table = read_expression(X)
        shape = np.asarray(y, object).shape
        if len(shape) == 2 and shape[1] > 1:
            truth = read_proportions(y, table, self.cell_types_)
        else:
            seed = 0 if self.random_state is None else self.random_state
            table, truth = scoring_mixtures(
                table, y, self.cell_types_, self.cell_size is None, seed
            )
        estimates = self._map(self._read(X, table))
        return -float(np.sqrt(np.mean((estimates - truth) ** 2)))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The cell types, as text. They do not depend on ``input_features``."""
        check_is_fitted(self)
        return self.cell_types_.astype(str).astype(object)

    def _read(self, X: Table, table: Expression | None = None) -> Bulk:
        """Pair the columns of ``X`` with the reference's genes, by name where both have names."""
        check_is_fitted(self)
        table = read_expression(X, n_jobs=self.n_jobs) if table is None else table
        columns = table.genes
        if not (self.align_genes and can_match(self._columns, columns)):
            if hasattr(self, "feature_names_in_"):
                validate_data(self, X, reset=False, skip_check_array=True)
            check_positions(table, self._columns, self.n_features_in_)
            columns = self._columns
        n_unknowns = len(self.cell_types_) - 1 + self._model.settings.fit_scale
        return Bulk(table, columns, self._atlas, n_unknowns)

    def _map(self, bulk: Bulk, task: Callable[[Sample], Array] | None = None) -> Array:
        """Fit each sample, and collect what ``task`` makes of it, by default its proportions."""
        samples, rows = bulk.on_markers()
        model = replace(self._model, signature=self._model.signature.take(bulk.found))
        if model.signature is not self._model.signature:
            self._atlas.warn_if_confounded(bulk.found, self.fit_scale, "The markers in X")
        results, converged = share_out(model, samples, task, self.n_jobs, bool(self.verbose))
        if not converged.all():
            warnings.warn(
                f"The fit did not converge for sample {bulk.table.name_rows(rows[~converged])}. "
                "Raise max_evals, or check with diagnose() that the reference suits it.",
                ConvergenceWarning,
                stacklevel=3,
            )
        by_row = np.full((bulk.cells.n_rows, *results.shape[1:]), np.nan)
        by_row[rows] = results
        return by_row

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.target_tags.required = self.reference is None
        return tags
