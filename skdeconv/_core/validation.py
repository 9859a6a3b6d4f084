"""The one way to check parameters: scikit-learn's constraints, declared beside the signature."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np

from .sklearn_private import (
    HasMethods,
    Interval,
    InvalidParameterError,
    MissingValues,
    StrOptions,
    validate_parameter_constraints,
)

__all__ = [
    "FLAG",
    "LEVEL",
    "NON_NEGATIVE",
    "POSITIVE",
    "POSITIVE_INTEGER",
    "HasMethods",
    "Interval",
    "MissingValues",
    "StrOptions",
    "atomic_fit",
    "check_parameters",
    "validated",
]

Function = TypeVar("Function", bound=Callable[..., Any])

FLAG = "boolean"
LEVEL = Interval(Real, 0, 1, closed="neither")
POSITIVE = Interval(Real, 0, None, closed="neither")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")


def check_parameters(
    constraints: Mapping[str, list[Any]], values: Mapping[str, Any], caller: str
) -> None:
    """Refuse a value that meets none of its constraints. True is a flag, and never the number 1."""
    validate_parameter_constraints(constraints, values, caller)
    for name, allowed in constraints.items():
        is_flag = isinstance(values.get(name), bool | np.bool_)
        if is_flag and FLAG not in allowed and "verbose" not in allowed:
            raise InvalidParameterError(
                f"The {name!r} parameter of {caller} is not a flag. Got {values[name]} instead."
            )


def validated(**constraints: list[Any]) -> Callable[[Function], Function]:
    """Check a function's arguments at each call, as in ``@validated(level=[LEVEL])``."""

    def decorate(function: Function) -> Function:
        positional = list(inspect.signature(function).parameters)

        @wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            given = dict(zip(positional, args, strict=False)) | kwargs
            check_parameters(constraints, given, function.__qualname__)
            return function(*args, **kwargs)

        return cast(Function, checked)

    return decorate


def atomic_fit(fit: Function) -> Function:
    """Check an estimator's ``_parameter_constraints``, and undo a ``fit`` that fails.

    ``fit`` must bind its attributes anew, not change the objects that they held.
    """

    @wraps(fit)
    def checked(estimator: Any, *args: Any, **kwargs: Any) -> Any:
        parameters, before = estimator.get_params(deep=False), dict(vars(estimator))
        check_parameters(estimator._parameter_constraints, parameters, type(estimator).__name__)
        try:
            return fit(estimator, *args, **kwargs)
        except BaseException:
            estimator.__dict__ = before
            raise

    return cast(Function, checked)
