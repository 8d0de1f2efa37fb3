"""Checks a method's parameters against the limits written in its signature."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import Field, create_model

from stream_anomaly.settings import Settings

Positive = Annotated[float, Field(gt=0)]
Probability = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0)]


def check_parameters(function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    return dict(_model(function).parse(given))


@cache
def _model(function: Callable[..., Any]) -> type[Settings]:
    _, *parameters = inspect.signature(function).parameters.values()
    fields: Any = {p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters}
    model: type[Settings] = create_model(function.__name__, __base__=Settings, **fields)
    return model
