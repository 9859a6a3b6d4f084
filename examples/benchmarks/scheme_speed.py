"""Time a whole scheme, from one long table of records to its multi-species indicator.

python scheme_speed.py                  # 200 species, 1,000 sites, 30 years, on one and two cores
python scheme_speed.py --species 10 --sites 100 1000 --jobs 1
"""

import argparse
import time
from itertools import product

import numpy as np
import pandas as pd

from skdeconv.datasets import make_survey
from skdeconv.trends import SurveyModel, fit_species, indicator


def make_records(n_species, n_sites, n_years):
    """Common and rare species on the same visits. Only the commonest has lines for its zeros."""
    rng = np.random.default_rng(0)
    sites, years = (rng.random((n_sites, n_years)) > 0.4).nonzero()
    parts = []
    for k, mean_count in enumerate(np.geomspace(30, 0.02, n_species)):
        survey = make_survey(
            n_sites, n_years, slope=rng.normal(0, 0.03), mean_count=mean_count, random_state=k
        )
        lines = {"site": sites, "year": 1995 + years, "count": survey.complete[sites, years]}
        part = pd.DataFrame(lines).assign(species=f"species {k}")
        parts.append(part[part["count"] > 0] if k else part)
    return pd.concat(parts, ignore_index=True)


def seconds(records, n_jobs):
    """For the fits, with the start of any workers, and for all that is published from them."""
    start = time.perf_counter()
    models = fit_species(SurveyModel("site", "year", "count"), records, "species", n_jobs=n_jobs)
    fitted = time.perf_counter()
    for totals in indicator(models), *(model.totals_ for model in models.values()):
        totals.index(), totals.trend(), totals.smooth().interval()
    return fitted - start, time.perf_counter() - fitted


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--species", type=int, nargs="+", default=[200])
    parser.add_argument("--sites", type=int, nargs="+", default=[1000])
    parser.add_argument("--years", type=int, default=30)
    parser.add_argument("--jobs", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()

    seconds(make_records(2, 20, 5), 1)  # compiles the kernels
    print("species  sites     lines  cores  fits (s)  a species (s)  results (s)")
    for n_species, n_sites in product(options.species, options.sites):
        records = make_records(n_species, n_sites, options.years)
        for n_jobs in options.jobs:
            fits, results = seconds(records, n_jobs)
            print(
                f"{n_species:7} {n_sites:6} {len(records):9} {n_jobs:6} {fits:9.1f} "
                f"{fits / n_species:14.3f} {results:12.2f}"
            )
