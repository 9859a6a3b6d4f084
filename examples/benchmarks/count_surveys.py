"""Fills, totals and trends of tables of sites by times, beside a GLM of site and year effects."""

import warnings

import numpy as np
import pandas as pd
from count_tables import (
    complete_surveys,
    geometric_mean,
    parser,
    recorded_peers,
    row_and_column_glm,
    surveys,
)

from skdeconv import PLNPCAImputer
from skdeconv.datasets import make_survey
from skdeconv.metrics import poisson_deviance
from skdeconv.trends import TimeTotals


def fills(args):
    """Deviance on the hidden cells, with and without times, and the best peer's."""
    rows, peers = {}, recorded_peers(args, "surveys")
    for name, case in surveys(args).items():
        X, imputer = case.visible, PLNPCAImputer(times="columns", random_state=0)
        methods = {"times": imputer.fit_transform, "no times": PLNPCAImputer().fit_transform}
        methods["glm"] = row_and_column_glm
        row = {key: poisson_deviance(case.truth, f(X)[case.hidden]) for key, f in methods.items()}
        lower, upper = (bound[case.hidden] for bound in imputer.predict_interval(X, 0.9))
        row["coverage90"] = np.mean((lower <= case.truth) & (case.truth <= upper))
        row["best peer"], row["best"] = "glm", row["glm"]
        if peers is not None:
            same = peers[(peers.dataset == name) & (peers.gaps == "random")]
            row["best peer"], row["best"] = same.loc[same.deviance.idxmin(), ["method", "deviance"]]
        rows[name] = row | {"ratio": row["times"] / row["best"]}
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(table.to_string(float_format="{:.4g}".format))
    for key in "times", "no times":
        print(f"{key} over the best peer: {geometric_mean(table[key] / table.best):.3f}")


def designs(counts, rng):
    """Masks of the visits that schemes miss."""
    (n, p), size = counts.shape, counts.mean(axis=1).rank(pct=True).to_numpy()[:, None]
    since_start = np.arange(p) - rng.integers(1 - p // 3, p, (n, 1))
    joins = (p - 2) * np.clip(1 - size + rng.normal(0, 0.2, (n, 1)), 0, 1)
    return {
        "half at random": rng.random((n, p)) < 0.5,
        "short stints": (since_start < 0) | (since_start >= p // 3),
        "small sites join late": np.arange(p) < np.floor(joins),
        "large sites visited more": rng.random((n, p)) > 0.2 + 0.7 * size,
    }


def totals(args):
    """Yearly totals of complete tables with visits hidden: bias in %, slope error in % a year."""
    rows = []
    for name, counts in complete_surveys(args).items():
        truth = counts.sum().to_numpy()
        for seed in range(args.masks):
            for design, hidden in designs(counts, np.random.default_rng(seed)).items():
                X = counts.mask(hidden)
                found = {"glm": np.tile(row_and_column_glm(X).sum(axis=0), (3, 1))}
                for method, times in ("times", "columns"), ("no times", None):
                    found[method] = PLNPCAImputer(times=times, random_state=0).fit(X).totals(X).T
                for method, (estimate, lower, upper) in found.items():
                    ratios = np.maximum(estimate, 0.5) / truth
                    slope = 100 * np.polyfit(counts.columns, np.log(ratios), 1)[0]
                    bias = 100 * np.log(estimate.sum() / truth.sum())
                    covered = np.mean((lower <= truth) & (truth <= upper))
                    rows.append((design, method, name, bias, slope, covered))
    table = pd.DataFrame(rows, columns=["design", "method", "table", "bias", "slope", "coverage95"])
    table.loc[table.method == "glm", "coverage95"] = np.nan
    by_table = table.groupby(["design", "method", "table"]).mean().abs()
    print(by_table.groupby(["design", "method"]).mean().round(2).to_string())


def trends(args):
    """How often the 5% tests fire on simulated schemes of 60 sites by 12 years."""
    populations = {"usual": {}, "volatile": {"drift": 0.4, "dispersion": 5, "site_spread": 1.2}}
    for name, population in populations.items():
        for slope, missing in (0, 0), (0, 0.5), (-0.04, 0.3):
            runs = []
            for seed in range(1000, 1000 + args.runs):
                survey = make_survey(slope=slope, missing=missing, random_state=seed, **population)
                imputer = PLNPCAImputer(times=survey.times).fit(survey.data)
                found = TimeTotals.from_estimator(imputer, survey.data)
                trend = found.trend()
                runs.append((trend.slope, trend.pvalue < 0.05, found.change_points().size > 0))
            mean, fired, bent = np.mean(runs, axis=0)
            print(
                f"{name}, slope {slope}, {missing:.0%} missing: mean slope {mean:.4f}, "
                f"a trend in {fired:.1%}, a change point in {bent:.1%}"
            )
    for name, case in surveys(args).items():
        imputer = PLNPCAImputer(times="columns").fit(case.counts)
        found = TimeTotals.from_estimator(imputer, case.counts)
        if found.estimate.all():
            trend = found.trend()
            print(f"{name}: slope {trend.slope:.4f} ({trend.se:.4f}), {trend.category}")


def main():
    parts = {part.__name__: part for part in (fills, totals, trends)}
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments.add_argument("--masks", type=int, default=10, help="of each design and table")
    arguments.add_argument("--runs", type=int, default=300, help="of each simulated population")
    args = arguments.parse_args()
    warnings.filterwarnings("ignore", "No count was observed")
    for name in args.parts:
        print(f"\n{parts[name].__doc__}", flush=True)
        parts[name](args)


if __name__ == "__main__":
    main()
