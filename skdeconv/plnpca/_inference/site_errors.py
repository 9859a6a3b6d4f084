"""With times, the columns' joint posterior as an ``Uncertainty``."""

import numpy as np
from scipy.linalg import block_diag

from .._inputs.count_table import CountTable
from .._model.block import Block
from .._model.elbo import family_information, row_elbos
from .._model.families import CellTerms
from .._model.parameters import (
    COLUMN_PARTS,
    FAMILY_PARTS,
    LINEAR_PARTS,
    SHARED_PARTS,
    Parameters,
    Parts,
)
from .._model.priors import family_root
from .._model.rows import Rows
from .._model.sites import SiteBelief, Sites
from .uncertainty import Covariances, Uncertainty, presence_covariances


def site_uncertainty(table: CountTable, parameters: Parameters, rows: Rows) -> Uncertainty:
    sites = Sites(parameters)

    def examine(block: Block) -> tuple[SiteBelief, CellTerms]:
        return row_elbos(block, sites, rows.take(block.rows))[1:]

    def information(block: Block) -> Parts:
        belief, terms = examine(block)
        return family_information(block, belief.mean, terms, parameters)

    root = block_diag(parameters.times.root, family_root(parameters, table.total(information)))
    roots = parameters.split(root, LINEAR_PARTS + FAMILY_PARTS)
    coef, cells = roots["theta"][:, : parameters.d], roots["cell_coef"]
    columns = np.concatenate([roots[name] for name in COLUMN_PARTS], axis=1)
    inflated = parameters.model.zero_inflation
    return Uncertainty(
        columns[:, :, :0],
        columns,
        np.vstack([roots[name] for name in SHARED_PARTS if name in roots]),
        Covariances(coef @ coef.mT, cells @ cells.T),
        presence_covariances(table, examine, parameters) if inflated else None,
    )
