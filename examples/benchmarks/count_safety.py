"""The largest imputed value over the table's largest count, across ranks, masks and covariates."""

import numpy as np
import pandas as pd
from count_tables import count_tables, parser
from joblib import Parallel, delayed

from skdeconv import PLNPCAImputer


def masks(shape, n_random):
    """Cells hidden at random, then in a run of up to half of each row, then at the rows' starts."""
    (n, p), rng = shape, np.random.default_rng(0)
    for _ in range(n_random):
        yield "random", rng.random(shape) < 0.2
    since_start = np.arange(p) - rng.integers(p, size=(n, 1))
    yield "runs", (since_start >= 0) & (since_start < rng.integers(p // 2 + 1, size=(n, 1)))
    yield "late", (np.arange(p) < rng.integers(p, size=(n, 1))) & (rng.random((n, 1)) < 0.5)


def setups(extras):
    """The counts alone, then with all of the table's covariates and offsets."""
    yield "counts", [], {}
    if extras:
        yield "all", list(extras.values()), {role: list(part) for role, part in extras.items()}


def largest(counts, mask, extras, roles, q):
    imputer = PLNPCAImputer(q, **roles).set_output(transform="pandas")
    visible = counts.mask(mask)
    filled = imputer.fit_transform(pd.concat([visible, *extras], axis=1))[list(counts)]
    return filled.to_numpy(float)[visible.isna()].max() / counts.max(axis=None), imputer.converged_


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--ranks", nargs="+", type=int, default=[1, 2, 5, 10])
    arguments.add_argument("--random-masks", type=int, default=2)
    arguments.add_argument("--jobs", type=int, default=1)
    args = arguments.parse_args()
    for name, (counts, _, of_table) in count_tables(args).items():
        cases = [
            (f"{setup}/{kind}", delayed(largest)(counts, mask, extras, roles, q))
            for setup, extras, roles in setups(of_table)
            for kind, mask in masks(counts.shape, args.random_masks)
            for q in args.ranks
            if q <= counts.shape[1]
        ]
        names, jobs = zip(*cases, strict=True)
        ratios, converged = zip(*Parallel(args.jobs)(jobs), strict=True)
        worst = pd.Series(ratios, names).groupby(level=0).max().round(2).to_dict()
        print(f"{name}: {sum(converged)} of {len(jobs)} converged, {worst}", flush=True)


if __name__ == "__main__":
    main()
