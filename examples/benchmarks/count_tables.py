"""Serves the tables of the count benchmarks: real ones from a data folder, or else the package's.

The data folder has four parts. In each file the first column names the rows, and an empty cell
is a gap.

- ``counts/NAME/`` has ``counts.csv``, ``holdout.csv`` (1 marks a cell to hide) and perhaps
  ``covariates.csv`` and ``offsets.csv``.
- ``surveys/NAME/`` is the same, with times in the header. A table of ``counts`` with years in its
  header is a survey too.
- ``complete/NAME.csv`` is a table of sites by years without gaps.
- ``seasons/NAME.csv.gz`` has a line for each visit: ``site``, ``year``, ``season``, ``count``, and
  then masks in which 1 marks a visit to hide.

A part's ``peers.csv`` may hold other methods' deviances on the same hidden cells, under
``dataset``, ``method`` and ``deviance``, with ``gaps`` for surveys and ``index`` for seasons.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from skdeconv.datasets import load_oaks, make_counts, make_survey

HIDDEN_SHARE = 0.2


class Case(NamedTuple):
    counts: pd.DataFrame
    hidden: np.ndarray
    extras: dict  # the columns of "covariates" and of "offset", if there are any

    @property
    def visible(self):
        return self.counts.mask(self.hidden)

    @property
    def truth(self):
        return self.counts.to_numpy()[self.hidden]


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, nargs="?", help="the data folder")
    arguments.add_argument("--only", nargs="+", metavar="TABLE", help="the tables to use")
    return arguments


def read(path):
    return pd.read_csv(path, index_col=0)


def count_tables(args):
    if args.data:
        return _read_cases(args, "counts")
    oaks = load_oaks(as_frame=True)
    simulated = make_counts(300, 30, q=4, dispersion=3, missing=0, random_state=0).data
    return {
        "oaks": _hide(oaks.counts, covariates=oaks.covariates, offset=oaks.offsets),
        "simulated": _hide(pd.DataFrame(simulated).add_prefix("species ")),
    }


def surveys(args):
    if not args.data:
        return {"simulated": _hide(make_survey(100, 20, as_frame=True, random_state=0).data)}
    found = {}
    for name, case in sorted((_read_cases(args, "counts") | _read_cases(args, "surveys")).items()):
        times = case.counts.columns.str.lstrip("y")
        if times.str.isdigit().all():
            found[name] = case._replace(counts=case.counts.set_axis(times.astype(int), axis=1))
    return found


def complete_surveys(args):
    if not args.data:
        return {"simulated": make_survey(150, slope=0.03, as_frame=True, random_state=0).complete}
    paths = sorted(args.data.glob("complete/*.csv"))
    return {
        p.stem: read(p).rename(columns=int) for p in paths if not args.only or p.stem in args.only
    }


def seasonal_surveys(args):
    if not args.data:
        records = make_survey(40, 8, n_seasons=6, as_frame=True, random_state=0).records
        hidden = np.random.default_rng(0).random(len(records)) < HIDDEN_SHARE
        return {"simulated": records[["site", "year", "season", "count"]].assign(random=hidden)}
    paths = {path.name.split(".")[0]: path for path in sorted(args.data.glob("seasons/*.csv.gz"))}
    return {name: pd.read_csv(p) for name, p in paths.items() if not args.only or name in args.only}


def recorded_peers(args, part):
    path = args.data and args.data / part / "peers.csv"
    return pd.read_csv(path) if path and path.exists() else None


def row_and_column_glm(X):
    """The Poisson GLM with an effect for each row and column, by proportional fitting."""
    X = np.asarray(X, float)
    observed, counts = ~np.isnan(X), np.nan_to_num(X)
    columns = np.ones(X.shape[1])
    for _ in range(500):
        rows = counts.sum(axis=1) / np.maximum(observed @ columns, 1e-12)
        columns = counts.sum(axis=0) / np.maximum(rows @ observed, 1e-12)
    for effects, has_data in (rows, observed.any(axis=1)), (columns, observed.any(axis=0)):
        effects[~has_data] = effects[has_data].mean()
    return np.where(observed, X, np.outer(rows, columns))


def geometric_mean(ratios):
    return np.exp(np.log(ratios).mean())


def _hide(counts, **extras):
    hidden = np.random.default_rng(0).random(counts.shape) < HIDDEN_SHARE
    return Case(counts, hidden & counts.notna().to_numpy(), extras)


def _read_cases(args, part):
    if not (args.data / "counts").is_dir():
        raise SystemExit(f"{args.data} has no folder named counts")
    cases = {}
    for path in sorted(args.data.glob(f"{part}/*/counts.csv")):
        folder = path.parent
        if not args.only or folder.name in args.only:
            files = {"covariates": folder / "covariates.csv", "offset": folder / "offsets.csv"}
            extras = {
                role: read(f).add_prefix(f"{role}_") for role, f in files.items() if f.exists()
            }
            hidden = read(folder / "holdout.csv").to_numpy(bool)
            cases[folder.name] = Case(read(path).astype(float), hidden, extras)
    return cases
