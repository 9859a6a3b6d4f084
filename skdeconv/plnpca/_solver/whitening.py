"""Coordinates in which the ELBO's curvature is close to the identity."""

import numpy as np

from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.families import KNEE, cushioned
from .._model.linalg import apply, gram, inverse_root, ridged
from .._model.parameters import COLUMN_PARTS, SHARED_PARTS, Parameters, side_by_side
from .._model.priors import column_precision, common_loadings
from .curvature import Curvature
from .surrogate import Evaluation

# Bounds the step of a column that the data say next to nothing about, such as one of all zeros.
_DAMPING = 1e-3


class Whitening:
    """A map from NLopt's flat vector to the parameters, centred on the present ones."""

    def __init__(self, table: CountTable, curvature: Curvature) -> None:
        self._origin, self._means = curvature.parameters, curvature.rows.mean
        self._row_roots, self._row_response = curvature.row_roots, curvature.row_response
        self._row_scale = np.sqrt(curvature.row_scale / table.weights[:, None])
        self._cell_coef = self._origin.slots(SHARED_PARTS)["cell_coef"]
        slots = self._origin.slots(COLUMN_PARTS)
        self._cushioned = (slots["log_ceiling"], KNEE), (slots["log_dispersion"], 1)

        floor = np.ones(curvature.column_information.shape[1])
        floor[: self._origin.d] = table.weights @ table.design**2 / table.weights.sum()
        prior = column_precision(self._origin)
        information = curvature.column_information + np.diag(_DAMPING * floor)
        self._column_roots = inverse_root(ridged(information + prior))
        # A prior that ties the columns together does not resist their moving together.
        self._common = common_loadings(gram(self._column_roots), prior, self._origin)
        # Columns give way to a cell covariate that they can stand in for. Only their prior resists.
        self._aliases = _aliases(table, self._origin)
        resistance = (
            (self._aliases - self._aliases.mean(axis=0)).swapaxes(1, 2) @ prior @ self._aliases
        )
        shared = curvature.shared_information + resistance.sum(axis=0)
        self._shared_root = inverse_root(ridged(shared[None]))[0]

        self._n_own = len(information) * len(floor)
        self._n_columns = self._n_own + len(floor)
        self._n_parameters = self._n_columns + len(self._shared_root)
        self.size = self._n_parameters + self._means.size

    def point(self, x: Array) -> tuple[Parameters, Array, Array]:
        """The parameters and the rows' means at ``x``, and the ``slopes`` for ``gradient``."""
        own = x[: self._n_own].reshape(len(self._column_roots), -1)
        columns = (
            apply(self._column_roots.mT, own) + self._common @ x[self._n_own : self._n_columns]
        )
        shared = x[self._n_columns : self._n_parameters] @ self._shared_root
        columns -= self._aliases @ shared
        slopes = np.ones_like(columns)
        for slot, power in self._cushioned:
            slopes[:, slot] = 1 / (1 + power * np.maximum(-columns[:, slot], 0))
            columns[:, slot] = cushioned(columns[:, slot], power)
        rows = x[self._n_parameters :].reshape(self._means.shape)
        means = self._means + self._row_scale * apply(self._row_roots.mT, rows)
        if self._row_response.size:
            means -= np.tensordot(self._row_response, shared[self._cell_coef], 1)
        return self._origin.moved(columns, shared), means, slopes

    def gradient(self, at: Evaluation, slopes: Array) -> Array:
        columns = side_by_side(at.gradient, COLUMN_PARTS) * slopes
        own = apply(self._column_roots, columns).ravel()
        common = columns.ravel() @ self._common.reshape(self._n_own, -1)
        shared = np.empty(0)
        if self._shared_root.size:
            shared = side_by_side(at.gradient, SHARED_PARTS) - np.tensordot(columns, self._aliases)
        if self._row_response.size:
            shared[self._cell_coef] -= np.tensordot(at.row_gradient, self._row_response)
        means = self._row_scale * apply(self._row_roots, at.row_gradient)
        return np.concatenate([own, common, self._shared_root @ shared, means.ravel()])


def _aliases(table: CountTable, parameters: Parameters) -> Array:
    """How far each of a column's ``COLUMN_PARTS`` falls as each of ``SHARED_PARTS`` rises."""
    columns, shared = parameters.slots(COLUMN_PARTS), parameters.slots(SHARED_PARTS)
    sizes = columns[COLUMN_PARTS[-1]].stop, shared[SHARED_PARTS[-1]].stop
    aliases = np.zeros((table.shape[1], *sizes))
    aliases[:, : parameters.d, shared["cell_coef"]] = table.cell_aliases
    if parameters.model.zero_inflation:
        aliases[:, columns["presence_coef"], shared["cell_presence_coef"]] = table.cell_aliases
    return aliases
