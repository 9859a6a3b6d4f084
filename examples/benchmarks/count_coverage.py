"""How often the default imputer's 90% intervals hold the truth, on simulated tables."""

import argparse

import numpy as np
import pandas as pd

from skdeconv import PLNPCAImputer
from skdeconv.datasets import make_counts


def coverage(dispersion, seed):
    data = make_counts(n_covariates=1, dispersion=dispersion, missing=0.4, random_state=seed)
    X = data.data
    imputer = PLNPCAImputer(covariates=data.covariates, random_state=0).fit(X)
    gaps, effects = np.isnan(X[:, :-1]), imputer.confidence_intervals(0.9)
    checks = {
        "cells": (np.array(imputer.predict_interval(X, 0.9))[:, gaps], data.complete[gaps]),
        "totals": (imputer.totals(X, 0.9).T[1:], data.complete.sum(axis=0)),
        "coefficients": (effects.coef, data.coef),
        "intercepts": (effects.intercept, data.intercept),
    }
    return {
        name: np.mean((lower <= truth) & (truth <= upper))
        for name, ((lower, upper), truth) in checks.items()
    }


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--tables", type=int, default=200)
    seeds = range(1000, 1000 + arguments.parse_args().tables)
    for dispersion in (1, 3, 10):
        covered = pd.DataFrame(coverage(dispersion, seed) for seed in seeds).mean()
        print(f"dispersion {dispersion}: {covered.round(3).to_dict()}", flush=True)


if __name__ == "__main__":
    main()
