"""Methods that judge a whole table at once. Each is loaded when it is first used.

>>> from stream_anomaly import batch
>>> batch.iqr([1, 2, 3, 4, 5, 6, 7, 8, 9, 15]).indices
array([9])
"""

from collections.abc import Callable, Mapping
from copy import copy
from functools import cache, wraps
from importlib import import_module
from inspect import signature
from typing import Any, NamedTuple

from stream_anomaly.batch.parameters import check_parameters
from stream_anomaly.batch.result import Origin, Result
from stream_anomaly.errors import InputError, suggest

__all__ = ["METHODS", "Method", "Result", "find_method"]


class Method(NamedTuple):
    name: str
    module: str
    multivariate: bool = False
    categories: bool = False

    def check(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter's value, checked before there are data. Text such as "3" is converted."""
        return check_parameters(_load(self.name), parameters)

    def origin(self, data: Any, parameters: Mapping[str, Any]) -> Origin:
        return Origin(self.name, data, self.check(parameters), _checked)

    def with_parameters(self, parameters: Mapping[str, Any]) -> Callable[[Any, Any], Result]:
        """A function of data and their times, or None, that doesn't check the parameters at each call."""
        function, checked = _load(self.name), self.check(parameters)
        if "times" in checked:
            return lambda data, times: function(data, **checked | {"times": times})
        return lambda data, times: function(data, **checked)


METHODS = {
    method.name: method
    for method in (
        Method("zscore", "deviations"),
        Method("robust_z", "deviations"),
        Method("hampel", "deviations"),
        Method("iqr", "fences"),
        Method("percentile", "fences"),
        Method("adjusted_boxplot", "fences"),
        Method("grubbs", "extremes"),
        Method("dixon", "extremes"),
        Method("rosner", "esd"),
        Method("shesd", "seasonal"),
        Method("mahalanobis", "ellipsoids", multivariate=True),
        Method("mcd", "ellipsoids", multivariate=True),
        Method("bagplot", "bag", multivariate=True),
        Method("knn", "neighbours", multivariate=True),
        Method("lof", "neighbours", multivariate=True),
        Method("isolation_forest", "forest", multivariate=True),
        Method("gower_lof", "gower", multivariate=True, categories=True),
    )
}

# No module shares a function's name, or importing it would hide the function.
_MODULES = {name: method.module for name, method in METHODS.items()} | {
    "gini": "concentration",
    "lorenz": "concentration",
    "medcouple": "skew",
    "gower_distances": "gower",
}


def find_method(name: str) -> Method:
    """The method of that name, in which a hyphen may stand for an underscore."""
    if method := METHODS.get(name.lower().replace("-", "_")):
        return method
    raise InputError(f"unknown method {name!r}; {suggest(name, METHODS)}")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"batch has no {name!r}; {suggest(name, _MODULES)}")
    return _checked(name)


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]


def _load(name: str) -> Any:
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


@cache
def _checked(name: str) -> Callable[..., Any]:
    """The public function: a bad parameter is an InputError, and the result can plot itself."""
    function = _load(name)
    known = signature(function)
    first = next(iter(known.parameters))

    @wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        given = {**known.bind_partial(*args).arguments, **named}
        data = [given.pop(first)] if first in given else []
        parameters = check_parameters(function, given)
        result = function(*data, **parameters)
        if isinstance(result, Result):
            result.origin = Origin(name, copy(data[0]), parameters, _checked)
        return result

    call.__module__ = __name__  # where pickle finds it
    return call
