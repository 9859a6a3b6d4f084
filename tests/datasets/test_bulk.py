import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdeconv import ConvolutionDeconvolver
from skdeconv.datasets import load_pbmc, make_convolution


def test_the_simulator_draws_from_its_reference():
    data = make_convolution(4000, n_genes=4, n_cells=4000, correlation=0.6, random_state=0)
    assert_allclose(data.bulk, np.einsum("ij,ijg->ig", data.proportions, data.profiles))
    for j, truth in enumerate(data.reference.covariances):
        sd = np.sqrt(truth.diagonal())
        for rows in (data.cells[data.labels == j], data.profiles[:, j]):
            assert_allclose(rows.mean(axis=0), data.reference.means[j], rtol=0.02)
            assert_allclose(np.cov((rows / sd).T), truth / np.outer(sd, sd), atol=0.08)


def test_platform_noise_is_one_bias_a_gene():
    clean, biased = (
        make_convolution(3, 2000, correlation=0, platform_noise=sd, random_state=0)
        for sd in (0, 0.5)
    )
    bias = np.log(biased.bulk / clean.bulk)
    assert_allclose(bias[0], bias[1], atol=1e-12)
    assert bias.std() == pytest.approx(0.5, abs=0.03)


def test_the_simulator_refuses_impossible_settings():
    with pytest.raises(ValueError, match="correlation"):
        make_convolution(correlation=1)
    with pytest.raises(MemoryError, match="correlation=0"):
        make_convolution(n_genes=2_000_000)


def test_pbmc_frames_hold_the_arrays():
    arrays, frames = load_pbmc(), load_pbmc(as_frame=True)
    for name in ("cells", "labels", "bulk"):
        assert_array_equal(frames[name], arrays[name])
    assert list(frames.cells.columns) == list(frames.bulk.columns) == list(arrays.genes)
    assert "BSD 3-Clause" in arrays.DESCR


def test_pbmc_samples_look_like_blood():
    data = load_pbmc(as_frame=True)
    model = ConvolutionDeconvolver().set_output(transform="pandas").fit(data.cells, data.labels)
    found = model.transform(data.bulk)
    assert (found["CD4 T cells"] + found["CD8 T cells"]).between(0.35, 0.8).all()
    assert found["Monocytes"].between(0.1, 0.45).all()
    assert (found["Dendritic cells"] < 0.1).all()
