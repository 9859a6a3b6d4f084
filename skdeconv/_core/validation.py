"""The check of an interval's level, which both estimators make."""

from numbers import Real

from sklearn.utils import check_scalar


def check_level(level: float) -> float:
    if not 0 < check_scalar(level, "level", Real) < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
    return level
