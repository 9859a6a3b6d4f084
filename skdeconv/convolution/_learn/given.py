"""Makes an atlas of given profiles, with errors assumed for what they do not say."""

import numpy as np

from .._inputs.given import Given
from .._model.atlas import Atlas, Profiles, Sizes
from .._model.covariance import Diagonal
from .moments import profiles_of_means

# Covariances do not say how many rows their means came from. Markers are chosen as if this many.
_ASSUMED_ROWS = 100


def atlas_of_given(given: Given) -> Atlas:
    cell_types, genes, means, covariances, totals = given
    if covariances is None:
        profiles = profiles_of_means(means)
        covariances = Diagonal(profiles.variances)
    else:
        variances = covariances.variances
        profiles = Profiles(means, variances, np.zeros_like(means), variances / _ASSUMED_ROWS)
    sizes = Sizes(totals, np.zeros(len(totals)), np.zeros(len(totals)))
    return Atlas(cell_types, genes, profiles, sizes, np.arange(means.shape[1]), covariances, None)
