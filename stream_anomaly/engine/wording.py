"""Puts alerts into plain words."""

import math
from collections.abc import Sequence

from stream_anomaly.alert import Cause
from stream_anomaly.config import AlertRules, MonitorConfig
from stream_anomaly.durations import format_duration
from stream_anomaly.zone import as_datetime

SPECIAL_DAY, BEYOND_LIMIT = 254, 255  # in place of one of the detector's phrases
SPECIAL_DAY_PHRASE = "{moved} {value}; about {expected} was expected, allowing for the holiday or event"

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def subject(monitor: MonitorConfig, metric: str, labels: dict[str, str]) -> str:
    """Such as "views for section=checkout", or "api: p95 of latency"."""
    is_named = "name" in monitor.model_fields_set
    if not monitor.value:
        name = monitor.name if is_named else metric
    elif monitor.counter:
        name = f"increase of {metric}"
    elif monitor.aggregate == "distinct":
        name = f"distinct {metric}"
    elif monitor.aggregate == "ratio":
        name = f"{metric} per {monitor.per or 'row'}"
    else:
        name = f"{monitor.aggregate} of {metric}" if monitor.every else metric
    if is_named and name != monitor.name:
        name = f"{monitor.name}: {name}"
    return f"{name} for {listed(labels)}" if labels else name


def anomaly(phrase: str, figures: dict[str, float], time: int, zone: str, is_share: bool) -> str:
    residual = figures["value"] - figures["expected"]
    words = {
        name: number(figure, residual, is_share and name != "score")
        for name, figure in figures.items()
        if name in phrase
    }
    if "weekday" in phrase or "clock" in phrase:
        moment = as_datetime(time, zone)
        words |= {"weekday": _WEEKDAYS[moment.weekday()], "clock": f"{moment.hour:02}:{moment.minute:02}"}
    return phrase.format(moved="rose to" if residual >= 0 else "fell to", **words)


def beyond_limit(rules: AlertRules, value: float, is_share: bool) -> str:
    is_above = rules.above is not None and value > rules.above
    limit = (rules.above if is_above else rules.below) or 0
    side, edge = "above" if is_above else "below", f"{100 * limit:,.13g}%" if is_share else f"{limit:,.15g}"
    return f"is at {number(value, value - limit, is_share)}, {side} its limit of {edge}"


def in_slices(subject: str, causes: Sequence[Cause], is_share: bool, is_alone: bool) -> str:
    """Such as "failures rose to 14% for country=DE; about 2% is usual. The rest is normal."."""
    value, expected = causes[0]["value"], causes[0]["expected"]
    now, usual = (number(own, value - expected, is_share) for own in (value, expected))
    moved = "rose to" if value >= expected else "fell to"
    text = f"{subject} {moved} {now} for {listed(causes[0]['labels'])}; about {usual} is usual."
    if len(causes) > 1:
        return f"{text} Also affected: {'; '.join(listed(own['labels']) for own in causes[1:])}."
    return f"{text} The rest is normal." if is_alone else text


def with_cause(message: str, causes: Sequence[Cause]) -> str:
    """For an alert with the total's figures."""
    return f"{message}. Cause: {'; '.join(listed(own['labels']) for own in causes)}." if causes else message


def listed(labels: dict[str, str]) -> str:
    return ", ".join(f"{label}={text}" for label, text in labels.items())


def no_data(last: int, zone: str) -> str:
    """A time and no duration, because the message is read and repeated while the silence grows."""
    return f"has sent no data since {as_datetime(last, zone):%Y-%m-%d %H:%M:%S %Z}"


def ending(reason: str, value: float | None, duration: int, is_share: bool) -> str:
    after = format_duration(duration)
    if reason == "expired":
        return f"is no longer watched; its incident is closed, and lasted {after}"
    if reason == "superseded":
        return f"has changed course after {after}; a new incident replaces this one"
    if value is None:
        return f"is sending data again after {after} without any"
    if math.isnan(value):  # other columns brought the point
        return f"is no longer anomalous after {after}"
    if reason == "new_normal":
        return f"has settled near {number(value, 0, is_share)} after {after}, which now counts as normal"
    return f"is back to normal, at {number(value, 0, is_share)}, after {after}"


def looks_like_counter(metric: str) -> str:
    return (
        f"{metric} hardly ever falls, so it looks like a counter; "
        "to watch its increase, set `counter: true` (--counter)"
    )


def number(value: float, beside: float = 0, is_share: bool = False) -> str:
    """Three digits, or as many as it takes to show a difference of `beside`."""
    if is_share:
        return f"{number(100 * value, 100 * beside)}%"
    if abs(value) < min(1e-6, 1e-3 * abs(beside)):  # what is left of a forecast that fades towards 0
        return "0"
    if not value or not 1e-6 <= abs(value) < 1e15:
        return f"{value + 0:.3g}"
    finest = min(abs(value), 10 * abs(beside) or math.inf)
    text = f"{value:,.{min(max(2 - math.floor(math.log10(finest)), 0), 12)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text
