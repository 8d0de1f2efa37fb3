"""The base of everything that users configure: checked early, with errors in one plain line."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from stream_anomaly.durations import parse_duration
from stream_anomaly.errors import InputError, suggest

Duration = Annotated[int, BeforeValidator(parse_duration)]
"""Written like `5m`, held as nanoseconds."""

Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda names: [names] if isinstance(names, str | int) else names)
]
"""A list of names, or one name alone."""


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            for key in (given := cls._gathered(given)):
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {key!r}; {suggest(str(key), cls.model_fields)}")
        return given

    @classmethod
    def _gathered(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """A chance to file further keys under a known one."""
        return given

    @classmethod
    def parse(cls, given: Any) -> Self:
        with plain_errors():
            return cls.model_validate(given)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        cause = first["msg"].removeprefix("Value error, ").replace("valid tuple", "list")
        raise InputError(f"{place}: {cause}" if place else cause) from None
