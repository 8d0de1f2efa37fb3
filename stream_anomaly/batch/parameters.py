"""Checks a method's parameters against the limits written in its signature."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache, wraps
from typing import Annotated, Any, TypeVar, cast

from pydantic import Field, create_model

from stream_anomaly.batch.result import Result
from stream_anomaly.settings import Settings

Function = TypeVar("Function", bound=Callable[..., Any])

Positive = Annotated[float, Field(gt=0)]
Probability = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0)]


def checked(function: Function) -> Function:
    """Makes a bad value for any parameter after the data an InputError, and tells a result its origin."""
    signature = inspect.signature(function)
    first = next(iter(signature.parameters))

    @wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        given = {**signature.bind_partial(*args).arguments, **named}
        data = [given.pop(first)] if first in given else []
        parameters = check_parameters(function, given)
        result = function(*data, **parameters)
        if isinstance(result, Result):
            result.origin = function.__name__, data[0], parameters
        return result

    return cast(Function, call)


def check_parameters(function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    return dict(_model(function).parse(given))


@cache
def _model(function: Callable[..., Any]) -> type[Settings]:
    _, *parameters = inspect.signature(function).parameters.values()
    fields: Any = {p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters}
    model: type[Settings] = create_model(function.__name__, __base__=Settings, **fields)
    return model
