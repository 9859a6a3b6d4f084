import pickle

import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from scipy.sparse import csr_matrix
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, StratifiedKFold

from skdeconv import ConvolutionDeconvolver
from skdeconv.datasets import make_convolution


def rmse(estimates, truth):
    return np.sqrt(np.mean((np.asarray(estimates) - np.asarray(truth)) ** 2))


def least_squares(means, bulk):
    amounts = np.array([nnls(means.T, y)[0] for y in np.asarray(bulk)])
    return amounts / amounts.sum(axis=1, keepdims=True)


def test_recovers_cell_fractions_across_platforms(study):
    peer = least_squares(study.cells.groupby(study.labels).mean().to_numpy(), study.bulk)
    assert rmse(study.clean, study.truth) < min(0.02, rmse(peer, study.truth))


def test_covariances_pay_where_genes_are_strongly_correlated():
    data = make_convolution(40, correlation=0.9, random_state=0)
    model = ConvolutionDeconvolver().fit(data.cells, data.labels)
    peer = least_squares(model.reference_.means, data.bulk)
    assert rmse(model.predict(data.bulk), data.proportions) < 0.6 * rmse(peer, data.proportions)


def test_a_few_wild_markers_hardly_matter(study):
    bulk, markers = study.bulk.copy(), study.model.reference_.genes
    bulk[markers[:4]] *= 300
    bulk[markers[4:8]] = 0.0
    assert_allclose(study.model.predict(bulk), study.clean, atol=0.025)


def test_a_sample_depends_on_neither_its_units_nor_its_neighbours(study):
    bulk = study.bulk.mask(np.random.default_rng(0).random(study.bulk.shape) < 0.2)
    together = study.model.predict(bulk)
    assert_allclose(study.model.predict(bulk[::-1])[::-1], together, atol=1e-12)
    assert_allclose(study.model.predict(bulk[2:3]), together[2:3], atol=1e-12)
    rescaled = bulk.mul([1e-9, 1e-3, 1, 7, 1e4, 1e12], axis=0)
    assert_allclose(study.model.predict(rescaled), together, atol=1e-8)
    assert_array_equal(pickle.loads(pickle.dumps(study.model)).predict(bulk), together)


@pytest.mark.parametrize("covariance", ["auto", "low_rank"])
def test_the_order_and_units_of_the_reference_do_not_matter(study, covariance):
    model = ConvolutionDeconvolver(covariance=covariance)
    expected = model.fit(study.cells, study.labels).predict(study.bulk)
    cells = study.cells.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=0)
    model.fit(cells / 1024, study.labels[cells.index])
    assert_allclose(model.predict(study.bulk), expected, atol=1e-6)


def test_cell_size_sets_what_is_counted(study):
    def predict(cell_size):
        model = ConvolutionDeconvolver(cell_size=cell_size)
        return model.fit(study.cells, study.labels).predict(study.bulk)

    rna = study.truth.to_numpy() * [1, 2, 4]
    assert_allclose(predict(None), rna / rna.sum(axis=1, keepdims=True), atol=0.04)
    assert_allclose(predict({"T": 4, "B": 1, "NK": 2, "other": 9}), study.truth, atol=0.04)
    assert_allclose(predict(pd.Series({"T": 5, "B": 5, "NK": 5})), predict(None))
    with pytest.raises(ValueError, match="No cell size is given for 'NK'"):
        predict({"T": 4, "B": 1})


def test_score_against_proportions(study):
    expected = -rmse(study.clean, study.truth)
    for truth in (study.truth, study.truth[["T", "B", "NK"]], study.truth.to_numpy()):
        assert study.model.score(study.bulk, truth) == pytest.approx(expected)
    with pytest.raises(ValueError, match="percentages"):
        study.model.score(study.bulk, 100 * study.truth)


@pytest.mark.parametrize("cell_size", ["reference", None])
def test_score_on_labelled_cells(study, cell_size):
    model = ConvolutionDeconvolver(cell_size=cell_size).fit(study.cells[::2], study.labels[::2])
    cells, labels = study.cells[1::2], study.labels[1::2]
    assert -0.02 < model.score(cells, labels) == model.score(cells, labels) < 0
    assert model.score(cells, labels[::-1]) < -0.2
    with pytest.raises(ValueError, match="did not see: 'X'"):
        model.score(cells, np.where(labels == "B", "X", labels))


def test_score_weighs_the_samples(study):
    expected = study.model.score(study.bulk.iloc[[0, 0, 2]], study.truth.iloc[[0, 0, 2]])
    assert study.model.score(study.bulk, study.truth, [2, 0, 1, 0, 0, 0]) == pytest.approx(expected)
    for weights in ([1, 2], [-1, 1, 1, 1, 1, 1], [np.nan] * 6):
        with pytest.raises(ValueError, match="sample_weight must be 6"):
            study.model.score(study.bulk, study.truth, weights)
    with pytest.raises(ValueError, match="not for cells"):
        study.model.score(study.cells, study.labels, np.ones(240))


@pytest.mark.parametrize("kind", ["dense", "sparse", "zarr", "backed"])
def test_every_method_goes_by_chunks_with_the_same_results(study, kind, tmp_path):
    model = ConvolutionDeconvolver().fit(study.cells.to_numpy(), study.labels)
    bulk = study.bulk.to_numpy(copy=True)
    bulk[2:4] = 0  # a whole chunk that cannot be fitted
    if kind == "zarr":
        table = pytest.importorskip("zarr").create_array(tmp_path / "z", data=bulk, chunks=(2, 600))
    elif kind == "backed":
        anndata = pytest.importorskip("anndata")
        anndata.AnnData(csr_matrix(bulk)).write_h5ad(tmp_path / "bulk.h5ad")
        table = anndata.read_h5ad(tmp_path / "bulk.h5ad", backed="r").X
    else:
        table = da.from_array(bulk, (2, 250))
        table = table.map_blocks(csr_matrix) if kind == "sparse" else table

    def results(X):
        with pytest.warns(UserWarning, match="Sample 2, 3 is zero on every marker"):
            return [
                model.predict(X),
                *model.predict_interval(X),
                *model.test_absence(X).values(),
                *model.diagnose(X).values(),
                model.predict_profiles(X),
                model.score(X, study.truth.to_numpy()),
            ]

    for found, expected in zip(results(table), results(bulk), strict=True):
        assert_allclose(found, expected, rtol=1e-9)
    if kind == "backed":
        table.group.file.close()


def test_results_do_not_depend_on_n_jobs(study):
    model = clone(study.model).set_params(n_jobs=2).fit(study.cells, study.labels)
    assert_array_equal(model.predict(study.bulk), study.clean)


def test_runs_unchanged_on_a_dask_cluster(study):
    model = clone(study.model).set_params(n_jobs=-1).fit(study.cells, study.labels)
    search = GridSearchCV(ConvolutionDeconvolver(), {"n_markers": [5, 30]}, cv=StratifiedKFold(2))
    expected = clone(search).fit(study.cells, study.labels).cv_results_["mean_test_score"]
    bulk = study.bulk.to_numpy()
    unnamed = ConvolutionDeconvolver().fit(study.cells.to_numpy(), study.labels)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        LocalCluster(host="127.0.0.1", **options) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        assert_array_equal(model.predict(study.bulk), study.clean)
        assert_array_equal(unnamed.predict(da.from_array(bulk, (2, -1))), unnamed.predict(bulk))
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > 0
        search.set_params(n_jobs=-1).fit(study.cells, study.labels)
    assert_array_equal(search.cv_results_["mean_test_score"], expected)


@pytest.mark.parametrize("verbose", [False, True])
def test_progress_bars(study, capsys, verbose):
    ConvolutionDeconvolver(verbose=verbose).fit(study.cells, study.labels).predict(study.bulk)
    shown = capsys.readouterr().err
    assert ("3/3" in shown, "6/6" in shown) == (verbose, verbose)


@pytest.mark.parametrize("backend", ["multiprocessing", "threading"])
def test_runs_on_backends_without_generators(study, backend):
    with joblib.parallel_config(backend=backend):
        assert_array_equal(study.model.predict(study.bulk), study.clean)


@pytest.mark.parametrize(
    "bad", [{"unknown": "False"}, {"n_markers": True}, {"tol": np.nan}, {"markers": "CD3E"}]
)
def test_a_bad_parameter_is_named(study, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ConvolutionDeconvolver(**bad).fit(study.cells, study.labels)


def test_a_failed_fit_leaves_the_previous_one(study):
    model = clone(study.model).fit(study.cells, study.labels).set_params(cell_size={"B": 1})
    with pytest.raises(ValueError, match="No cell size"):
        model.fit(study.cells.iloc[:, :300], study.labels)
    assert model.n_features_in_ == len(model.feature_names_in_) == 600
    assert_array_equal(model.predict(study.bulk), study.clean)
