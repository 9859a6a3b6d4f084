"""Coordinates in which the ELBO's curvature is close to the identity."""

from dataclasses import replace

import numpy as np

from ..._core.types import Array
from .._model.counts import CountTable
from .._model.linalg import apply, inverse_root, ridged
from .._model.parameters import Gradient, Parameters, Rows
from .._model.priors import column_precision
from .curvature import Curvature

# Bounds the step of a column that the data say next to nothing about, such as one of all zeros.
_DAMPING = 1e-3


class Whitening:
    """An affine map from NLopt's flat vector to the parameters, centred on the present ones."""

    def __init__(
        self, table: CountTable, parameters: Parameters, rows: Rows, curvature: Curvature
    ) -> None:
        self._parameters, self._rows = parameters, rows
        self._row_roots, self._row_response = curvature.row_roots, curvature.row_response
        self._row_scale = 1 / np.sqrt(table.weights)[:, None]

        floor = np.ones(curvature.column_information.shape[1])
        floor[: parameters.d] = np.average(table.design**2, axis=0, weights=table.weights)
        prior = column_precision(parameters) + np.diag(_DAMPING * floor)
        self._column_roots = inverse_root(ridged(curvature.column_information + prior))
        self._shared_root = inverse_root(ridged(curvature.shared_information[None]))[0]

        sizes = [parameters.theta.size + parameters.extra.size, len(parameters.shared)]
        self._cuts = np.cumsum(sizes)
        self.size = sum(sizes) + rows.mean.size

    def point(self, x: Array) -> tuple[Parameters, Rows]:
        origin = self._parameters
        p, k = origin.theta.shape
        columns, shared, means = np.split(x, self._cuts)
        columns = apply(self._column_roots.mT, columns.reshape(p, -1))
        shared = shared @ self._shared_root
        means = self._row_scale * apply(self._row_roots.mT, means.reshape(-1, origin.q))
        if origin.cell_coef.size:
            means -= self._row_response @ shared[: origin.cell_coef.size]
        parameters = replace(
            origin,
            theta=origin.theta + columns[:, :k],
            extra=origin.extra + columns[:, k:],
            shared=origin.shared + shared,
        )
        return parameters, replace(self._rows, mean=self._rows.mean + means)

    def gradient(self, gradient: Gradient) -> Array:
        columns = apply(self._column_roots, np.hstack([gradient.theta, gradient.extra]))
        shared, e = gradient.shared.copy(), self._row_response.shape[2]
        if e:
            shared[:e] -= np.tensordot(gradient.row_means, self._row_response)
        means = self._row_scale * apply(self._row_roots, gradient.row_means)
        return np.concatenate([columns.ravel(), self._shared_root @ shared, means.ravel()])
