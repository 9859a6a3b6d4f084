import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdeconv import ConvolutionDeconvolver


def test_markers_are_the_genes_that_differ():
    random = np.random.default_rng(0)
    rates = np.full((3, 900), 5.0)
    rates[[0, 1, 2], np.arange(30).reshape(10, 3)] = 50
    types = np.repeat([0, 1, 2], 30)
    model = ConvolutionDeconvolver().fit(random.poisson(rates[types]), types)
    assert_array_equal(model.markers_, np.arange(30))


def test_a_users_markers_are_used_and_the_lost_ones_named(study):
    own = [f"Gene{i}" for i in range(100, 200)]
    model = ConvolutionDeconvolver(markers=["CD3E", *own[::-1], "MS4A1"])
    with pytest.warns(UserWarning, match="lacks 2 of the 102 markers: 'CD3E', 'MS4A1'"):
        model.fit(study.cells, study.labels)
    assert list(model.reference_.genes) == own
    assert_allclose(model.predict(study.bulk), study.truth, atol=0.08)

    masked = ConvolutionDeconvolver(markers=study.cells.columns.isin(own))
    assert list(masked.fit(study.cells, study.labels).reference_.genes) == own

    by_type = {"B": own[:60], "T": [gene.upper() for gene in own[50:]]}
    reused = ConvolutionDeconvolver(study.model.reference_, markers=by_type).fit()
    assert_allclose(reused.predict(study.bulk), model.predict(study.bulk))
    with pytest.raises(ValueError, match=r"'CD3E'.*must be positions.*too few"):
        ConvolutionDeconvolver(markers=["CD3E"]).fit(study.cells.to_numpy(), study.labels)


def test_a_small_panel_gets_markers_among_its_own_genes(study):
    model = ConvolutionDeconvolver(n_markers=10).fit(study.cells, study.labels)
    panel = study.bulk.drop(columns=model.reference_.genes).iloc[:, :150]
    found = model.predict(panel)
    assert_allclose(found, study.truth, atol=0.12)
    # As NaN, the missing genes give the same, and do not affect a complete sample beside them.
    mixed = model.predict(pd.concat([study.bulk[:1], panel]))
    assert_allclose(mixed, np.vstack([model.predict(study.bulk[:1]), found]), atol=1e-9)
    assert model.predict_profiles(panel).shape == (6, 3, len(model.markers_))
