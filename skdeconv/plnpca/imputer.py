"""The scikit-learn estimator for count tables with gaps."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from scipy.stats import norm
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch, Tags, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm import tqdm

from .._core.frames import TableReader
from .._core.labels import fold, is_blank
from .._core.threads import single_threaded_blas
from .._core.types import Array, Table
from .._core.validation import check_level
from ._inference import effects as report
from ._inference.draws import GapSampler, expected_table, gap_means
from ._inference.uncertainty import measure_uncertainty
from ._inputs.checks import check_size, check_weights
from ._inputs.layout import Layout
from ._model.counts import CountTable
from ._model.elbo import bic_penalty, data_elbo
from ._model.parameters import Model, Rows
from ._solver.rounds import Fit, Settings, maximize, start_fit
from ._solver.row_posteriors import solve_rows
from .rank import search_rank


class PLNPCAImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill the gaps of a count table with Poisson log-normal PCA.

    Each row has a few latent factors, which with its covariates set the log of every column's
    expected count. A gap gets its expected count given the rest of its row. Covariates and
    offsets are columns of ``X``, named here by label or position; the other ``p`` columns are
    counts.

    Parameters
    ----------
    q : int or "auto", default="auto"
        The number of latent factors. ``"auto"`` takes the one that best predicts held-out cells.
    covariates : column or list of columns, optional
        Covariates of the rows, with a coefficient for each count column. Text and categorical
        columns are encoded against their first level.
    cell_covariates : dict, optional
        Maps a name to a list of ``p`` columns: a covariate of the cells, with one coefficient.
    offset : column or list of p columns, optional
        The natural log of the sampling effort. ``-inf`` means that none was made.
    fit_intercept : bool, default=True
        Whether each count column has an intercept.
    fit_dispersion : bool, default=True
        Whether counts are negative binomial, with a dispersion for each column, or Poisson.
    fit_ceiling : bool, default=True
        Whether each column's rate levels off at a fitted ceiling, which keeps the log-normal tail
        from imputing absurd counts. ``fit_dispersion=False`` and ``alpha=0`` each turn it off.
    zero_inflation : bool, default=False
        Whether to add a logistic model of presence on the same covariates.
    alpha : float or "auto", default="auto"
        The precision of the normal prior on the loadings. ``"auto"`` learns the prior. With 0
        and ``fit_dispersion=False``, the model is that of :func:`miss_plnpca`.
    missing_values : float, default=np.nan
        A value that marks a gap in the counts. NaN and nulls always do.
    tol : float, default=1e-5
        The fit stops when a round of the solver gains less than this share of the ELBO.
    max_iter : int, default=300
        The most rounds of the solver.
    random_state : int, RandomState or None, default=None
        Seeds the held-out cells of ``q="auto"``, and the draws behind intervals and samples.
    n_jobs : int, optional
        The number of threads, or of joblib workers for the rank search. Results do not depend
        on it.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    q_ : int
        The rank that was fitted.
    rank_curve_ : RankCurve or None
        With ``q="auto"``, the ``ranks`` tried, with their held-out ``loss``.
    count_columns_, count_names_ : ndarray of shape (p,)
        The positions and the names of the count columns.
    covariate_names_, cell_covariate_names_ : ndarray of shape (d,) and (e,)
        The names of the encoded terms.
    intercept_, coef_, cell_coef_ : ndarray of shape (p,), (p, d) and (e,)
        Effects on the log of the expected count below the ceiling, in the covariates' own units.
    intercept_se_, coef_se_, cell_coef_se_ : ndarray of the same shapes
        Their sandwich standard errors.
    presence_intercept_, presence_coef_, presence_cell_coef_ : ndarray of the same shapes
        Effects on the logit of presence. None without ``zero_inflation``.
    dispersion_ : ndarray of shape (p,)
        The ``r`` of the variance ``mean + mean² / r``. Infinite for Poisson counts.
    ceiling_ : ndarray of shape (p,)
        The rate, for one unit of effort, at which a column levels off. Infinite if not fitted.
    loadings_ : ndarray of shape (p, q)
        The effect of the standard normal factors on each column's log rate.
    components_ : ndarray of shape (q, p)
        The orthonormal axes on which :meth:`latent` scores the rows, by decreasing variance.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (q,)
        The variance of the training rows' scores, and its share of their total.
    elbo_ : float
        The evidence lower bound reached, with the priors' terms.
    elbo_path_ : ndarray of shape (n_iter,)
        The ELBO after each round.
    n_iter_ : int
        The number of rounds.
    converged_ : bool
        Whether the fit met ``tol``.

    Examples
    --------
    >>> import numpy as np
    >>> from skdeconv import PLNPCAImputer
    >>> birds = np.array([[10, 20, 30], [1, 2, 3], [50, 100, 150], [20, np.nan, 60]])
    >>> filled = PLNPCAImputer(random_state=0).fit_transform(birds)
    >>> bool(35 < filled[3, 1] < 45)
    True
    """

    def __init__(
        self,
        q: int | Literal["auto"] = "auto",
        *,
        covariates: Any = None,
        cell_covariates: Mapping[str, Any] | None = None,
        offset: Any = None,
        fit_intercept: bool = True,
        fit_dispersion: bool = True,
        fit_ceiling: bool = True,
        zero_inflation: bool = False,
        alpha: float | Literal["auto"] = "auto",
        missing_values: float = np.nan,
        tol: float = 1e-5,
        max_iter: int = 300,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.q = q
        self.covariates = covariates
        self.cell_covariates = cell_covariates
        self.offset = offset
        self.fit_intercept = fit_intercept
        self.fit_dispersion = fit_dispersion
        self.fit_ceiling = fit_ceiling
        self.zero_inflation = zero_inflation
        self.alpha = alpha
        self.missing_values = missing_values
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Table, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the model from the observed cells.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame of shape (n, n_features)
            Counts with their gaps, and the covariate and offset columns.
        y : None
            Ignored.
        sample_weight : array-like of shape (n,), optional
            How many times each row counts.

        Returns
        -------
        self : PLNPCAImputer
        """
        model = self._check_settings()
        reader = TableReader(X, advice="If the column holds labels, name it in `covariates`.")
        validate_data(self, reader.header, skip_check_array=True)
        weights = check_weights(sample_weight, reader.shape[0], "sample_weight")
        layout = Layout.learn(
            reader,
            weights,
            covariates=self.covariates,
            cell_covariates=self.cell_covariates,
            offset=self.offset,
            intercept=bool(self.fit_intercept),
            missing_value=np.nan if is_blank(self.missing_values) else float(self.missing_values),
        )
        table, _ = layout.read(reader, weights, effective_n_jobs(self.n_jobs)).informative()
        check_size(table, 1 if self.q == "auto" else self.q)
        if empty := [layout.counts[j] for j in np.flatnonzero(table.observed_weight == 0)]:
            warnings.warn(
                f"No count was observed in {', '.join(map(reader.column_name, empty[:10]))}"
                f"{' and others' if empty[10:] else ''}. Such a column is filled as an average "
                "of the other columns.",
                stacklevel=2,
            )

        self._seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        with single_threaded_blas():
            self._store(layout, table, self._solve(table, model))
        if not self.converged_:
            warnings.warn(
                f"PLNPCAImputer did not converge in {self.n_iter_} rounds. Raise max_iter or tol, "
                "or lower q.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def transform(self, X: Table) -> Table:
        """Fill each gap with its expected count. Everything else comes back as it was.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame of shape (n, n_features)
            Any rows, with the columns of ``fit``.

        Returns
        -------
        ndarray of shape (n, n_features)
            A sparse matrix stays sparse, and a DataFrame with text covariates stays a DataFrame.
        """
        reader = TableReader(X, advice="If the column holds labels, name it in `covariates`.")
        table = self._read(reader)
        positions = self._layout.numeric_columns(reader)
        numbers, places = reader.numbers(positions), np.searchsorted(positions, self._layout.counts)
        filled = numbers.astype(np.float32 if numbers.dtype == np.float32 else float, copy=True)
        with single_threaded_blas():
            for rows, columns, means in gap_means(table, self._parameters):
                filled[rows, places[columns]] = means
        if len(positions) < reader.shape[1]:
            return reader.with_numbers(positions, filled)
        return filled.asformat(reader.sparse_format) if reader.sparse_format else filled

    def expected_counts(self, X: Table) -> Array:
        """Return the expected count of every cell, observed or not, as an (n, p) array."""
        with single_threaded_blas():
            return expected_table(
                self._read(
                    TableReader(X, advice="If the column holds labels, name it in `covariates`.")
                ),
                self._parameters,
            )

    def latent(self, X: Table) -> Array:
        """Return the rows' scores on ``components_``, as an (n, q) array.

        On the training table they are uncorrelated, with variances ``explained_variance_``.
        """
        return self._posterior(X)[1].mean @ self._projection

    def score(self, X: Table, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean ELBO of a row. On held-out rows it does not reward rank as such."""
        table, _, value = self._posterior(X, sample_weight)
        return value / float(table.weights.sum())

    def bic(self, X: Table, sample_weight: ArrayLike | None = None) -> float:
        """Return the ELBO of ``X`` less ½ log(n) for each parameter. Higher is better."""
        table, _, value = self._posterior(X, sample_weight)
        return value - bic_penalty(table, self._parameters)

    def icl(self, X: Table, sample_weight: ArrayLike | None = None) -> float:
        """Return :meth:`bic` less the entropy of the rows' posteriors. Higher is better."""
        table, rows, value = self._posterior(X, sample_weight)
        return value - bic_penalty(table, self._parameters) - float(table.weights @ rows.entropy)

    def predict_interval(
        self, X: Table, level: float = 0.95, *, n_draws: int = 1000
    ) -> tuple[Array, Array]:
        """Bound the count that each gap would have shown.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame of shape (n, n_features)
        level : float, default=0.95
            The probability that an interval holds its count.
        n_draws : int, default=1000
            The number of draws that the bounds are taken from.

        Returns
        -------
        lower, upper : ndarray of shape (n, p)
            Both equal the count in an observed cell.
        """
        table = self._read(
            TableReader(X, advice="If the column holds labels, name it in `covariates`.")
        )
        with single_threaded_blas():
            return self._sampler(n_draws).cell_intervals(table, check_level(level))

    def sample(self, X: Table, n_draws: int = 1) -> Array:
        """Draw completed tables, for multiple imputation.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame of shape (n, n_features)
        n_draws : int, default=1

        Returns
        -------
        ndarray of shape (n_draws, n, p)
            The observed counts, and whole numbers in the gaps. A fitted imputer repeats its
            draws: for more of them, raise ``n_draws``.
        """
        table, sampler = (
            self._read(
                TableReader(X, advice="If the column holds labels, name it in `covariates`.")
            ),
            self._sampler(n_draws),
        )
        with single_threaded_blas():
            return sampler.tables(table)

    def totals(self, X: Table, level: float = 0.95, *, n_draws: int = 1000) -> Array:
        """Estimate each count column's total over all rows.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame of shape (n, n_features)
        level : float, default=0.95
            The probability that an interval holds the total of a table without gaps.
        n_draws : int, default=1000
            The number of draws that the bounds are taken from.

        Returns
        -------
        ndarray of shape (p, 3)
            For each of ``count_names_``: the estimate, the lower bound and the upper bound.
        """
        table = self._read(
            TableReader(X, advice="If the column holds labels, name it in `covariates`.")
        )
        with single_threaded_blas():
            return self._sampler(n_draws).totals(table, check_level(level))

    def confidence_intervals(self, level: float = 0.95) -> Bunch:
        """Bound the coefficients, from their sandwich standard errors.

        Parameters
        ----------
        level : float, default=0.95

        Returns
        -------
        Bunch
            ``intercept``, ``coef`` and ``cell_coef``, each a pair ``(lower, upper)`` of arrays
            shaped as the attribute of that name.
        """
        check_is_fitted(self)
        reach = norm.ppf((1 + check_level(level)) / 2)
        intervals = Bunch()
        for name in report.Effects._fields:
            value, error = getattr(self, f"{name}_"), getattr(self, f"{name}_se_")
            intervals[name] = value - reach * error, value + reach * error
        return intervals

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.positive_only = True
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_settings(self) -> Model:
        for name, kind, least in [("q", Integral, 1), ("alpha", Real, 0)]:
            value = getattr(self, name)
            if value != "auto" and not (isinstance(value, kind) and least <= float(value) < np.inf):
                noun = "an integer" if kind is Integral else "a number"
                raise ValueError(f"{name} must be 'auto' or {noun} from {least}, not {value!r}.")
        check_scalar(self.tol, "tol", Real, min_val=0)
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        if not is_blank(self.missing_values):
            check_scalar(self.missing_values, "missing_values", Real)
        dispersion = bool(self.fit_dispersion)
        ceiling = dispersion and self.alpha != 0 and bool(self.fit_ceiling)
        return Model(dispersion, ceiling, bool(self.zero_inflation), self.alpha)

    def _solve(self, table: CountTable, model: Model) -> Fit:
        self.rank_curve_ = None
        if self.q == "auto":
            with tqdm(desc="Choosing q", unit=" ranks", disable=not self.verbose) as bar:
                rng = np.random.default_rng(self._seed)
                self.rank_curve_ = search_rank(table, model, rng, self.n_jobs, bar.update)
            check_size(table, self.rank_curve_.chosen)
        q = int(self.q) if self.rank_curve_ is None else self.rank_curve_.chosen
        # Without priors the ELBO has long flat ridges, and the rounds are cheap.
        settings = Settings(
            ftol_rel=self.tol / (1 if model.bayesian else 10), max_rounds=self.max_iter
        )
        with tqdm(desc=f"Fitting q={q}", unit=" rounds", disable=not self.verbose) as bar:
            return maximize(table, start_fit(table, model, q, settings), settings, bar.update)

    def _store(self, layout: Layout, table: CountTable, fit: Fit) -> None:
        parameters = fit.parameters
        self._layout, self._parameters = layout, parameters
        self._uncertainty = measure_uncertainty(table, parameters, fit.rows)

        self.q_ = parameters.q
        self.elbo_path_ = np.array(fit.elbo_path)
        self.elbo_, self.n_iter_ = fit.elbo_path[-1], len(fit.elbo_path)
        self.converged_ = fit.converged
        self.count_columns_ = np.array(layout.counts)
        self.count_names_ = self.get_feature_names_out()[layout.counts]
        self.covariate_names_ = layout.row_design.term_names
        self.cell_covariate_names_ = layout.cell_design.term_names

        self.intercept_, self.coef_, self.cell_coef_ = report.effects(
            layout, parameters.coef, parameters.cell_coef, layout.offset_centre
        )
        errors = report.standard_errors(layout, self._uncertainty)
        self.intercept_se_, self.coef_se_, self.cell_coef_se_ = errors
        presence: Any = None, None, None
        if parameters.model.zero_inflation:
            presence = report.effects(
                layout, parameters.presence_coef, parameters.cell_presence_coef
            )
        self.presence_intercept_, self.presence_coef_, self.presence_cell_coef_ = presence
        self.dispersion_ = parameters.dispersion
        self.ceiling_ = parameters.ceiling * np.exp(-layout.offset_centre)

        self.loadings_ = parameters.loadings.copy()
        axes = report.principal_axes(parameters, solve_rows(table, parameters).mean, table.weights)
        self.components_, self.explained_variance_, self._projection = axes
        self.explained_variance_ratio_ = axes.variances / (axes.variances.sum() or 1)

    def _read(self, reader: TableReader, sample_weight: ArrayLike | None = None) -> CountTable:
        check_is_fitted(self, "q_")
        names = getattr(self, "feature_names_in_", None)
        if names is None or list(map(fold, names)) != list(map(fold, reader.labels or [])):
            validate_data(self, reader.header, skip_check_array=True, reset=False)
        weights = check_weights(sample_weight, reader.shape[0], "sample_weight")
        table = self._layout.read(reader, weights, effective_n_jobs(self.n_jobs))
        return replace(table, verbose=bool(self.verbose))

    def _posterior(
        self, X: Table, sample_weight: ArrayLike | None = None
    ) -> tuple[CountTable, Rows, float]:
        table = self._read(
            TableReader(X, advice="If the column holds labels, name it in `covariates`."),
            sample_weight,
        )
        with single_threaded_blas():
            rows = solve_rows(table, self._parameters)
            return table, rows, data_elbo(table, self._parameters, rows)[0]

    def _sampler(self, n_draws: int) -> GapSampler:
        check_scalar(n_draws, "n_draws", Integral, min_val=1)
        return GapSampler(self._parameters, self._uncertainty, int(n_draws), self._seed)
