"""A round of the solver without times, in which NLopt moves the rows and the columns together."""

from functools import cached_property

from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.linalg import unpack
from .._model.parameters import Parameters
from .._model.rows import Rows
from .curvature import Curvature, Pace
from .pruning import Appraisal, appraise_factors
from .rotation import realign
from .surrogate import Surrogate
from .whitening import Whitening


class FactorRound:
    """Measures the ELBO at one point, and sets up the problem that NLopt climbs from there."""

    def __init__(self, table: CountTable, parameters: Parameters, rows: Rows, pace: Pace) -> None:
        self._table, self._trust = table, pace.trust
        self._curvature = Curvature(table, parameters, rows, pace)
        self.elbo = self._curvature.elbo  # less the table's fixed terms
        self.start = self.elbo  # what the climb must beat

    @cached_property
    def _surrogate(self) -> Surrogate:
        return Surrogate(self._table, self._curvature)

    @cached_property
    def _whitening(self) -> Whitening:
        return Whitening(self._table, self._curvature)

    @property
    def size(self) -> int:
        """Of NLopt's vector, which starts at zero."""
        return self._whitening.size

    def loss(self, x: Array) -> tuple[float, Array]:
        """Minus the ELBO, up to a constant, with its gradient."""
        parameters, means = self._whitening.point(x)
        evaluation = self._surrogate(parameters, means)
        return -evaluation.value, -self._whitening.gradient(evaluation, parameters)

    def point(self, x: Array) -> tuple[Parameters, Rows]:
        parameters, means = self._whitening.point(x)
        return parameters, self._curvature.rows._replace(mean=means)

    def turn(
        self, parameters: Parameters, rows: Rows, tolerance: float
    ) -> tuple[Parameters, Appraisal | None]:
        """Move along the directions that change no cell, where the climb only crawls.

        ``rows`` move in place. If the prior switches factors off, also say what each is worth.
        """
        table, model = self._table, parameters.model
        if self._trust < 1 and not model.bayesian:
            return parameters, None  # diagonal variances may lose by a turn
        spread = unpack(table.weights @ self._curvature.row_covariances)
        turned, spread = realign(table, parameters, rows, spread, tolerance)
        return turned, appraise_factors(table, turned, rows, spread) if model.prunes else None
