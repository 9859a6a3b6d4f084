"""What warnings and errors share."""

import inspect
import warnings
from collections.abc import Sequence
from typing import Any

from .types import Array

# Frames of these packages lie between a user's call and our code.
_LIBRARIES = ("skdeconv.", "sklearn.", "contextlib")


def listing(items: Sequence[Any] | Array, most: int = 5) -> str:
    """The first few items, for a message."""
    first = items[:most]
    shown = ", ".join(map(repr, first.tolist() if hasattr(first, "tolist") else first))
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the user's own line, however deep the call."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
