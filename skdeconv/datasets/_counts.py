"""Count tables: a simulator with a known truth, and the oaks data."""

from importlib.resources import files
from numbers import Integral, Real

import numpy as np
from scipy.special import expit, logit
from sklearn.utils import Bunch, check_random_state

from .._core.validation import FLAG, NON_NEGATIVE, POSITIVE, POSITIVE_INTEGER, Interval, validated


@validated(
    n_rows=[POSITIVE_INTEGER],
    n_columns=[POSITIVE_INTEGER],
    q=[POSITIVE_INTEGER],
    n_covariates=[Interval(Integral, 0, None, closed="left")],
    dispersion=[Interval(Real, 0, np.inf, closed="right")],
    presence=[Interval(Real, 0, 1, closed="right")],
    missing=[Interval(Real, 0, 1, closed="both")],
    mean_count=[POSITIVE],
    latent_scale=[NON_NEGATIVE],
)
def make_counts(
    n_rows: int = 100,
    n_columns: int = 12,
    *,
    q: int = 2,
    n_covariates: int = 0,
    dispersion: float = np.inf,
    presence: float = 1.0,
    missing: float = 0.2,
    mean_count: float = 8.0,
    latent_scale: float = 0.8,
    random_state: int | np.random.RandomState | None = None,
) -> Bunch:
    """Draw a count table from Poisson log-normal PCA, and hide some of its cells.

    Parameters
    ----------
    n_rows, n_columns : int, default=100 and 12
        The size ``n`` by ``p`` of the table.
    q : int, default=2
        The number of latent factors.
    n_covariates : int, default=0
        The number ``d`` of standard normal covariates.
    dispersion : float, default=inf
        The negative binomial ``r``. Infinity gives Poisson counts.
    presence : float, default=1.0
        Below 1, the typical probability that a cell is not a structural zero.
    missing : float, default=0.2
        The probability that a cell is hidden.
    mean_count : float, default=8.0
        The expected count of a typical row in a typical column.
    latent_scale : float, default=0.8
        The typical standard deviation that the factors together give a log rate.
    random_state : int, RandomState or None, default=None

    Returns
    -------
    Bunch
        ``data`` (n, p + d) holds the counts with NaN in the gaps, then the covariates, whose
        positions are in ``covariates``. The truth is in ``complete`` and ``expected`` (n, p),
        ``latent`` (n, q), ``loadings`` (p, q), ``intercept`` and ``presence_intercept`` (p,),
        and ``coef`` and ``presence_coef`` (p, d).

    Examples
    --------
    >>> from skdeconv.datasets import make_counts
    >>> table = make_counts(50, 6, n_covariates=1, random_state=0)
    >>> table.data.shape, table.covariates
    ((50, 7), [6])
    """
    rng = check_random_state(random_state)
    design, latent = rng.normal(size=(n_rows, n_covariates)), rng.normal(size=(n_rows, q))
    intercept = rng.normal(np.log(mean_count), 0.5, n_columns)
    coef = rng.normal(0, 0.4, (n_columns, n_covariates))
    loadings = rng.normal(0, latent_scale / np.sqrt(q), (n_columns, q))
    presence_intercept = rng.normal(0, 0.5, n_columns) + logit(presence)
    presence_coef = rng.normal(0, 1, (n_columns, n_covariates))

    rate = np.exp(intercept + design @ coef.T + latent @ loadings.T)
    probability = expit(presence_intercept + design @ presence_coef.T)
    noise = rng.gamma(dispersion, 1 / dispersion, rate.shape) if dispersion < np.inf else 1
    complete = rng.poisson(rate * noise) * (rng.random(rate.shape) < probability)
    counts = np.where(rng.random(rate.shape) < missing, np.nan, complete)
    return Bunch(
        data=np.hstack([counts, design]),
        covariates=list(range(n_columns, n_columns + n_covariates)),
        complete=complete,
        expected=rate * probability,
        latent=latent,
        loadings=loadings,
        intercept=intercept,
        coef=coef,
        presence_intercept=presence_intercept,
        presence_coef=presence_coef,
    )


@validated(as_frame=[FLAG])
def load_oaks(*, as_frame: bool = False) -> Bunch:
    """Load read counts of 114 microbial taxa on 116 oak leaves (Jakuschkin et al., 2016).

    Parameters
    ----------
    as_frame : bool, default=False
        Whether the three tables are pandas DataFrames.

    Returns
    -------
    Bunch
        ``counts`` (116, 114); ``offsets`` (116, 114), the log of the leaf's bacterial or fungal
        reads; ``covariates`` (116, 3), of which two are text; the names ``taxa`` and
        ``covariate_names``; and ``DESCR``, with the credit and licence.

    Examples
    --------
    >>> from skdeconv.datasets import load_oaks
    >>> load_oaks().counts.shape
    (116, 114)
    """
    folder = files("skdeconv.datasets") / "data"
    fields = np.loadtxt((folder / "oaks.csv").read_text().splitlines(), dtype=str, delimiter=",")
    names, taxa, body = fields[0, :3].tolist(), fields[0, 5:].tolist(), fields[1:]
    covariates = body[:, :3].astype(object)
    covariates[:, 1] = body[:, 1].astype(float)
    reads = body[:, [3 if taxon.startswith("b_") else 4 for taxon in taxa]].astype(float)
    oaks = Bunch(
        counts=body[:, 5:].astype(float),
        offsets=np.log(reads),
        covariates=covariates,
        taxa=taxa,
        covariate_names=names,
        DESCR=(folder / "oaks_NOTICE.txt").read_text(encoding="utf-8"),
    )
    if as_frame:
        import pandas as pd

        oaks.counts = pd.DataFrame(oaks.counts, columns=taxa)
        oaks.offsets = pd.DataFrame(oaks.offsets, columns=[f"offset_{taxon}" for taxon in taxa])
        oaks.covariates = pd.DataFrame(covariates, columns=names).infer_objects()
    return oaks
