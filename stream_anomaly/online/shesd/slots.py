"""How a seasonal detector cuts its clock into a bounded number of slots."""

from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from stream_anomaly.durations import DAY, HOUR, WEEK, parse_duration

_MOST_SLOTS = 3 * 7 * 288  # three weeks of five minutes
_MOST_POINTS = 1_000_000
_PERIODS = 21  # in a window, unless it is given


class Span(NamedTuple):
    """A length of time, or else a number of points."""

    nanoseconds: int = 0
    points: int = 0

    def length(self, step: int) -> int:
        return self.nanoseconds or self.points * step


def _parse(given: Any) -> Any:
    if given is None or isinstance(given, list | tuple):
        return given
    span = Span(points=int(given)) if str(given).isdecimal() else Span(parse_duration(given))
    if not span.nanoseconds and not 2 <= span.points <= _MOST_POINTS:
        raise ValueError(f"give a duration such as 1d, or from 2 to {_MOST_POINTS:,} points")
    return span


OptionalSpan = Annotated[Span | None, BeforeValidator(_parse)]
"""Written like `1d`, or as a whole number."""


class Layout(NamedTuple):
    width: int  # of a slot, on the clock
    period: int  # in slots, like the next
    window: int


def capacity(period: Span | None, window: Span | None) -> tuple[int, int]:
    """The most slots that a season and a window can need, whatever the step."""
    points = period.points if period else 0
    if window:
        slots = window.points or max(_MOST_SLOTS, 4 * points)
        return points or slots // 2, slots
    slots = max(min(_PERIODS * points, _MOST_SLOTS), 4 * points) or _MOST_SLOTS
    return points or slots // 3, slots


def lay_out(period: Span | None, window: Span | None, step: int) -> Layout:
    """A slot is one step, or several where the window wouldn't fit. Irregular events get 24 to a period."""
    step = step or (max(period.nanoseconds // 24, 1) if period else HOUR)
    season = period.length(step) if period else next((s for s in (DAY, WEEK) if s >= 2 * step), 52 * step)
    season = max(season, 2 * step)
    history = max(window.length(step) if window else _PERIODS * season, 2 * season)
    _, room = capacity(period, window)
    slots = (period and period.points) or max(min(round(season / step), room * season // history), 2)
    return Layout(season // slots, slots, min(max(history * slots // season, 8), room))
