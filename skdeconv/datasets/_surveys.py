"""A simulator of monitoring schemes, in which the same sites are counted year after year."""

from numbers import Integral, Real

import numpy as np
from sklearn.utils import Bunch, check_random_state

from .._core.types import Array
from .._core.validation import FLAG, NON_NEGATIVE, POSITIVE, POSITIVE_INTEGER, Interval, validated

_MEMORY_YEARS = 5  # after which a site's departure from the trend keeps a correlation of 1 / e
_PEAK_WIDTH, _PEAK_SHIFT = 0.25, 0.05  # standard deviations, as shares of the counting season
_PREFERENCE = 0.3  # the standard deviation of a site's own log liking for a season


@validated(
    n_sites=[POSITIVE_INTEGER],
    n_years=[POSITIVE_INTEGER],
    n_seasons=[POSITIVE_INTEGER],
    first_year=[Integral],
    slope=[Interval(Real, -1, 1, closed="both")],
    mean_count=[POSITIVE],
    site_spread=[NON_NEGATIVE],
    drift=[NON_NEGATIVE],
    dispersion=[Interval(Real, 0, np.inf, closed="right")],
    missing=[Interval(Real, 0, 1, closed="left")],
    late_starts=[FLAG],
    effort_spread=[NON_NEGATIVE],
    effort_slope=[Interval(Real, -1, 1, closed="both")],
    as_frame=[FLAG],
)
def make_survey(
    n_sites: int = 60,
    n_years: int = 12,
    *,
    n_seasons: int = 1,
    first_year: int = 2010,
    slope: float = 0.0,
    mean_count: float = 15.0,
    site_spread: float = 0.8,
    drift: float = 0.2,
    dispersion: float = 8.0,
    missing: float = 0.3,
    late_starts: bool = False,
    effort_spread: float = 0.0,
    effort_slope: float = 0.0,
    as_frame: bool = False,
    random_state: int | np.random.RandomState | None = None,
) -> Bunch:
    """Draw counts of a population with a known trend, and leave out some visits.

    Parameters
    ----------
    n_sites, n_years : int, default=60 and 12
    n_seasons : int, default=1
        The visits planned in a year. With several, numbers peak in mid-season, a little earlier
        or later each year, and each site has a pattern of its own.
    first_year : int, default=2010
    slope : float, default=0.0
        The yearly change of the log population: -0.04 is a decline of about 4% a year.
    mean_count : float, default=15.0
        The expected count of a typical visit in the first year.
    site_spread : float, default=0.8
        The standard deviation of the sites' log sizes.
    drift : float, default=0.2
        The standard deviation of a site's own log departure from the trend, which lasts for years.
    dispersion : float, default=8.0
        The negative binomial ``r``. Infinity gives Poisson counts.
    missing : float, default=0.3
        The probability that a visit does not take place.
    late_starts : bool, default=False
        Whether smaller sites also join later, up to half way through, as in many schemes.
    effort_spread, effort_slope : float, default=0.0
        The standard deviation of the visits' log effort, and its yearly change. Counts are
        proportional to the effort.
    as_frame : bool, default=False
        Whether the tables are pandas DataFrames.
    random_state : int, RandomState or None, default=None

    Returns
    -------
    Bunch
        With ``n`` sites, and ``p`` columns that run by year and then by season:

        - ``records``: the ``site``, ``year`` and ``count`` of each visit, and its ``season`` (from
          1) and ``effort`` if those vary.
        - ``data``, of shape (n, p): the counts, with NaN where there was no visit.
        - ``times`` and ``seasons``, of shape (p,): each column's year and season.
        - ``complete`` and ``expected``, of shape (n, p): the counts without gaps, and their means.
        - ``effort``, of shape (n, p).

    Examples
    --------
    >>> from skdeconv.datasets import make_survey
    >>> survey = make_survey(40, 5, slope=-0.04, random_state=0)
    >>> survey.data.shape, survey.times
    ((40, 5), array([2010, 2011, 2012, 2013, 2014]))
    """
    rng, elapsed = check_random_state(random_state), np.arange(n_years)
    sizes = rng.normal(0, site_spread, (n_sites, 1))
    correlation = np.exp(-np.abs(elapsed[:, None] - elapsed) / _MEMORY_YEARS)
    departures = drift * rng.normal(size=(n_sites, n_years)) @ np.linalg.cholesky(correlation).T
    expected = mean_count * np.exp(sizes + slope * elapsed + departures)
    elapsed, seasons = np.repeat(elapsed, n_seasons), np.tile(np.arange(n_seasons) + 1, n_years)
    if n_seasons > 1:
        expected = (expected[:, :, None] * _patterns(rng, n_sites, n_years, n_seasons)).reshape(
            n_sites, -1
        )
    log_effort = rng.normal(0, effort_spread, expected.shape) if effort_spread else 0 * expected
    effort = np.exp(log_effort + effort_slope * elapsed)
    expected *= effort
    noise = rng.gamma(dispersion, 1 / dispersion, expected.shape) if dispersion < np.inf else 1
    complete = rng.poisson(expected * noise)

    visited = rng.random(expected.shape) >= missing
    if late_starts:
        places = (-sizes).argsort(axis=0).argsort(axis=0) / n_sites
        visited &= elapsed >= np.floor(places * n_years / 2)
    sites = np.array([f"site {i + 1:0{len(str(n_sites))}}" for i in range(n_sites)])
    times, (rows, columns) = first_year + elapsed, visited.nonzero()
    records = {"site": sites[rows], "year": times[columns]}
    if n_seasons > 1:
        records["season"] = seasons[columns]
    if effort_spread or effort_slope:
        records["effort"] = effort[visited]
    survey = Bunch(
        data=np.where(visited, complete, np.nan),
        records=records | {"count": complete[visited]},
        times=times,
        seasons=seasons,
        complete=complete,
        expected=expected,
        effort=effort,
    )
    if as_frame:
        import pandas as pd

        survey.records = pd.DataFrame(survey.records)
        labels = pd.MultiIndex.from_arrays([times, seasons]) if n_seasons > 1 else times
        for name in "data", "complete", "expected", "effort":
            survey[name] = pd.DataFrame(survey[name], sites, labels)
    return survey


def _patterns(rng: np.random.RandomState, n_sites: int, n_years: int, n_seasons: int) -> Array:
    """Factors by site, year and season, with a mean of 1 in each site's year."""
    places = (np.arange(n_seasons) + 0.5) / n_seasons
    peaks = rng.normal(0.5, _PEAK_SHIFT, (n_years, 1))
    likings = rng.normal(0, _PREFERENCE, (n_sites, 1, n_seasons))
    patterns = np.exp(likings - ((places - peaks) / _PEAK_WIDTH) ** 2 / 2)
    return patterns / patterns.mean(axis=2, keepdims=True)
