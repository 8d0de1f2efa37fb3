"""Durations, as whole nanoseconds and as people write them."""

import re
from datetime import timedelta
from fractions import Fraction

from stream_anomaly.errors import InputError

SECOND = 1_000_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
LONGEST = 3660 * DAY

_SPELLINGS = {
    WEEK: ("w", "week", "weeks"),
    DAY: ("d", "day", "days"),
    HOUR: ("h", "hr", "hour", "hours"),
    MINUTE: ("m", "min", "mins", "minute", "minutes"),
    SECOND: ("s", "sec", "secs", "second", "seconds"),
    SECOND // 1000: ("ms",),
}
_UNITS = {name: length for length, names in _SPELLINGS.items() for name in names}
_PART = re.compile(r"\s*([0-9]{1,12}(?:\.[0-9]{1,9})?)\s*([a-z]+)\s*")


def parse_duration(text: str | timedelta) -> int:
    """Nanoseconds in a duration such as `90s`, `1h30m` or `2 days`."""
    if isinstance(text, timedelta):
        length = text // timedelta(microseconds=1) * 1000
    else:
        # A capital M means months to pandas and to Grafana, so it isn't taken for minutes.
        spelt = re.sub(r"M(?![a-zA-Z])", "month", str(text)).lower()
        parts = _PART.findall(spelt) if len(spelt) < 100 else []
        if not parts or _PART.sub("", spelt) or any(unit not in _UNITS for _, unit in parts):
            raise InputError(f"{text!r} is no duration; write it like 30s, 5m, 1h, 1d or 1w")
        length = int(sum(Fraction(amount) * _UNITS[unit] for amount, unit in parts))
    if not 0 <= length <= LONGEST:
        raise InputError(f"the duration {str(text)!r} is not between 0 and 10 years")
    return length


def format_duration(length: int) -> str:
    """A duration in its two largest units, such as `1h30m`."""
    parts = []
    for unit, (name, *_) in _SPELLINGS.items():
        if unit != WEEK and length >= unit:
            amount, length = divmod(length, unit)
            parts.append(f"{amount}{name}")
    return "".join(parts[:2]) or "0s"
