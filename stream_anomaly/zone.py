"""Converts arrays of times between UTC and a time zone's wall clock."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from stream_anomaly.durations import DAY, SECOND
from stream_anomaly.points import Ints

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ERA = 256 * DAY  # clock changes are looked up, and remembered, for this long a stretch at a time


def to_local(time: Ints, zone: str) -> Ints:
    if zone == "UTC" or not len(time):
        return time
    changes, offsets = _changes(zone, time)
    return time + (offsets[np.searchsorted(changes, time, "right")] if len(changes) else offsets[0])


def from_local(local: Ints, zone: str) -> Ints:
    """The first moment at which the wall clock has reached each reading."""
    if zone == "UTC" or not len(local):
        return local
    changes, offsets = _changes(zone, local)
    passed = np.searchsorted(changes + offsets[:-1], local, "right")
    earliest = np.append(np.iinfo(np.int64).min, changes)[passed]
    return np.asarray(np.maximum(local - offsets[passed], earliest))


def as_datetime(time: int, zone: str = "UTC") -> datetime:
    return (_EPOCH + timedelta(microseconds=time // 1000)).astimezone(ZoneInfo(zone))


def as_nanoseconds(moment: datetime, zone: str) -> int:
    """`zone` is that of a moment that names none."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))
    return (aware - _EPOCH) // timedelta(microseconds=1) * 1000


@lru_cache(1024)  # in a storm, many alerts have the same time
def as_text(time: int) -> str:
    """RFC 3339 in UTC, with a fraction only where there is one."""
    return str(np.datetime64(time, "ns")).rstrip("0").rstrip(".") + "Z"


def _changes(zone: str, times: Ints) -> tuple[Ints, Ints]:
    """When the clocks change around these times, and the offsets before, between and after."""
    first, last = (int(times.min()) - DAY) // _ERA, (int(times.max()) + DAY) // _ERA
    changes = [change for era in range(first, last + 1) for change in _changes_in(zone, era)]
    offsets = [_offset(zone, time) for time in (first * _ERA, *changes)]
    return np.array(changes, np.int64), np.array(offsets, np.int64)


@cache
def _changes_in(zone: str, era: int) -> list[int]:
    days = range(era * _ERA, (era + 1) * _ERA, DAY)
    return [_change_on(zone, day) for day in days if _offset(zone, day) != _offset(zone, day + DAY)]


def _change_on(zone: str, day: int) -> int:
    seconds = range(day, day + DAY + 1, SECOND)
    return seconds[bisect_left(seconds, True, key=lambda time: _offset(zone, time) != _offset(zone, day))]


def _offset(zone: str, time: int) -> int:
    return int((as_datetime(time, zone).utcoffset() or timedelta()).total_seconds()) * SECOND
