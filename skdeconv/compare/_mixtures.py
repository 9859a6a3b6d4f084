"""What the comparisons need from a deconvolver: the samples beside each reference's fit."""

from typing import NamedTuple

import numpy as np

from .._core.types import Array, Table
from ..convolution import ConvolutionDeconvolver


class Mixture(NamedTuple):
    genes: Array
    values: Array
    means: Array
    shares: Array
    members: Array


def mixtures(model: ConvolutionDeconvolver, X: Table, all_genes: bool) -> tuple:
    samples, engine = model._read(X), model._engine
    atlas, members, n_rows = engine.atlas, engine.types.members, samples.table.n_rows
    shares = model._run(samples, lambda sample: sample.shares)
    genes = samples.shared if all_genes else np.intersect1d(atlas.markers, samples.shared)
    values = np.vstack([block for _, block in samples.batches(np.arange(n_rows), genes, n_rows)])
    known, yields = slice(len(atlas.cell_types)), engine.yields
    if atlas.calibration:
        yields = atlas.calibration.yields * atlas.calibration.factors[known]
    means = atlas.profiles.means[:, genes] / yields[:, None]
    names = genes if atlas.genes is None else atlas.genes[genes]
    mixture = Mixture(names, values, means, shares[:, known], members[:, known])
    return shares @ members.T, samples.unexplained(), [mixture]
