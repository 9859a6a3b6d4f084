import numpy as np
import pandas as pd
import pytest

from skdeconv import ConvolutionDeconvolver, Reference


class Tissue:
    """Four types, whose samples have a platform bias and donors with their own expression."""

    def __init__(self, n_genes=300):
        rng = np.random.default_rng(0)
        means = rng.lognormal(3, 0.7, n_genes) * rng.lognormal(0, 1, (4, n_genes))
        genes = [f"G{g}" for g in range(n_genes)]
        self.means = pd.DataFrame(means, ["a", "b", "c", "d"], genes)
        self.bias = rng.lognormal(0, 0.3, n_genes)
        self.model = ConvolutionDeconvolver(Reference(self.means)).fit()

    def draw(self, n, seed=0, shift=0.0, change=0.0):
        """Samples, their shares, and the second half as cases.

        ``shift`` is added to the cases' log shares, and ``change`` to their log profiles.
        """
        rng, cases = np.random.default_rng(seed), np.arange(n) >= n // 2
        shares = [4, 3, 2, 1] * np.exp(rng.normal(0, 0.4, (n, 4)) + np.outer(cases, shift))
        shares /= shares.sum(axis=1, keepdims=True)
        profiles = self.means.to_numpy() * rng.lognormal(0, 0.2, (n, *self.means.shape))
        profiles[cases] *= np.exp(change)
        values = np.einsum("ij,ijg->ig", shares, profiles) * self.bias
        values *= rng.lognormal(0, 0.5, (n, 1)) * rng.lognormal(0, 0.05, values.shape)
        return pd.DataFrame(values, [f"s{i}" for i in range(n)], self.means.columns), shares, cases


@pytest.fixture(scope="session")
def tissue():
    return Tissue()
