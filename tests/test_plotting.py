import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdeconv import ConvolutionDeconvolver, PLNPCAImputer, plotting
from skdeconv.datasets import make_convolution, make_counts

YEARS = list(range(2001, 2007))


@pytest.fixture(scope="module")
def counts():
    X = pd.DataFrame(make_counts(60, 6, mean_count=30, random_state=0).data, columns=YEARS)
    X.insert(0, "habitat", ["dune", "wood"] * 30)
    return PLNPCAImputer(covariates="habitat", random_state=0).fit(X), X


@pytest.fixture(scope="module")
def bulk():
    data = make_convolution(random_state=0)
    return (
        ConvolutionDeconvolver().fit(data.cells, data.labels),
        data.bulk[:3],
        data.proportions[:3],
    )


def texts(labels):
    return [label.get_text() for label in labels]


def test_totals_show_the_estimate_and_what_was_counted(counts):
    imputer, X = counts
    ax = plt.gca()
    display = plotting.TotalsDisplay.from_estimator(imputer, X, level=0.8, ax=ax)
    assert (display.ax_, display.figure_) == (ax, ax.figure)
    assert_allclose(ax.lines[0].get_ydata(), imputer.totals(X)[:, 0])
    assert_allclose(ax.lines[1].get_ydata(), X[YEARS].sum())
    assert texts(ax.get_xticklabels()) == [str(year) for year in YEARS]
    assert "80% interval" in texts(ax.get_legend().texts)


def test_the_heat_map_parts_imputed_from_observed_cells(counts):
    imputed, observed = plotting.ImputationDisplay.from_estimator(*counts).ax_.images
    assert_array_equal(observed.get_array().filled(np.nan), counts[1][YEARS])
    assert_array_equal(imputed.get_array().mask, counts[1][YEARS].notna())


def test_a_two_level_index_labels_the_rows(counts):
    imputer, X = counts
    X = X.set_axis(pd.MultiIndex.from_product([["north", "south"], range(30)]))
    ax = plotting.ImputationDisplay.from_estimator(imputer, X).ax_
    assert texts(ax.get_yticklabels())[0] == "('north', 0)"


def test_the_biplot_shows_each_groups_scores(counts):
    imputer, X = counts
    ax = plotting.BiplotDisplay.from_estimator(imputer, X, groups=X.habitat).ax_
    assert_allclose(ax.collections[1].get_offsets(), imputer.latent(X)[1::2, :2])
    assert texts(ax.get_legend().texts) == ["dune", "wood"]
    with pytest.raises(ValueError, match="needs q > 9"):
        plotting.BiplotDisplay.from_estimator(imputer, X, components=(0, 9))


def test_the_curves_are_the_imputers(counts):
    imputer, X = counts
    curve, chosen = plotting.RankCurveDisplay.from_estimator(imputer).ax_.lines
    assert_array_equal(curve.get_data(), imputer.rank_curve_[:2])
    assert chosen.get_xdata()[0] == imputer.q_
    path = plotting.ElboPathDisplay.from_estimator(imputer).ax_.lines[0]
    assert_array_equal(path.get_ydata(), imputer.elbo_path_)
    with pytest.raises(ValueError, match="use q='auto'"):
        plotting.RankCurveDisplay.from_estimator(PLNPCAImputer(1).fit(X[YEARS]))


def test_bars_stack_to_one(bulk):
    model, X, _ = bulk
    bars = plotting.ProportionsDisplay.from_estimator(model, X).ax_.containers
    assert_allclose([stack.datavalues for stack in bars], model.predict(X).T)
    assert_allclose([bar.get_y() + bar.get_height() for bar in bars[-1]], 1)


def test_many_types_all_look_different():
    bars = plotting.ProportionsDisplay(np.full((1, 20), 0.05), range(20)).plot().ax_.patches
    assert len({(bar.get_facecolor(), bar.get_hatch()) for bar in bars}) == 20


def test_truth_is_matched_to_the_types_by_name(bulk):
    model, X, truth = bulk
    backwards = pd.DataFrame(truth, columns=model.cell_types_).iloc[:, ::-1]
    points, bars = plotting.TruthDisplay.from_estimator(model, X, backwards).ax_.collections[:2]
    assert_allclose(points.get_offsets().T, [truth[:, 0], model.predict(X)[:, 0]])
    bounds = np.array(model.predict_interval(X))[:, :, 0]
    assert_allclose(np.array(bars.get_segments())[:, :, 1].T, bounds)
