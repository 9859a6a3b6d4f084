import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdeconv import PLNPCAImputer
from skdeconv.datasets import make_counts
from skdeconv.plnpca import rank


def test_grid_search_finds_the_true_rank():
    search = GridSearchCV(PLNPCAImputer(), {"q": range(1, 7)}, cv=3, refit=False)
    tables = (make_counts(200, 20, q=3, random_state=seed).data for seed in range(10))
    assert sum(search.fit(X).best_params_["q"] == 3 for X in tables) >= 8


@pytest.mark.parametrize("final", [LogisticRegression(), Ridge()])
def test_a_pipeline_tunes_the_rank_with_an_offset_column(final):
    data, rng = make_counts(120, 8, missing=0, random_state=0), np.random.default_rng(0)
    effort = rng.uniform(0.8, 1.2, (120, 1))
    counts = np.where(rng.random((120, 8)) < 0.3, np.nan, rng.poisson(data.expected * effort))
    pipeline = make_pipeline(PLNPCAImputer(offset=8), StandardScaler(), final)
    search = GridSearchCV(pipeline, {"plnpcaimputer__q": [1, 2]}, cv=3)
    target = data.latent[:, 0] if isinstance(final, Ridge) else data.latent[:, 0] > 0
    assert search.fit(np.hstack([counts, np.log(effort)]), target).best_score_ > 0.5


@pytest.mark.parametrize(("q", "n", "p"), [(1, 100, 8), (3, 150, 15), (13, 400, 60)])
def test_auto_finds_low_and_high_ranks(q, n, p):
    X = make_counts(n, p, q=q, dispersion=20, latent_scale=1, mean_count=20, random_state=0).data
    imputer = PLNPCAImputer(random_state=0).fit(X)
    assert imputer.q_ == imputer.rank_curve_.chosen == q
    assert_array_equal(imputer.transform(X), PLNPCAImputer(q).fit_transform(X))


def test_a_tall_table_is_searched_on_a_sample(monkeypatch):
    heights, try_rank = set(), rank._try_rank

    def recorded(fold, *arguments):
        heights.add(fold.training.shape[0])
        return try_rank(fold, *arguments)

    monkeypatch.setattr(rank, "_MAX_ROWS", 100)
    monkeypatch.setattr(rank, "_try_rank", recorded)
    PLNPCAImputer(random_state=0).fit(make_counts(500, 6, mean_count=50, random_state=0).data)
    assert heights == {100}


def test_the_searches_run_unchanged_on_dask():
    X = make_counts(60, 5, random_state=0).data

    def run():
        curve = PLNPCAImputer(random_state=0, n_jobs=2).fit(X).rank_curve_
        search = GridSearchCV(PLNPCAImputer(), {"q": [1, 2]}, cv=2, n_jobs=2).fit(X)
        return np.r_[curve.loss, search.cv_results_["mean_test_score"]]

    with joblib.parallel_config("sequential"):
        expected = run()
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        with joblib.parallel_config("dask"):
            assert_array_equal(run(), expected)
        tasks = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert any("_try_rank" in task for task in tasks)
