"""Type names that the whole package shares."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Table = Any  # an array, a SciPy sparse matrix, or a pandas or polars DataFrame
