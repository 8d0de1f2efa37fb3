"""The end of a replay, for a person: the incidents, and what was and wasn't judged."""

from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from stream_anomaly.alert import Alert
from stream_anomaly.cli.terminal import note, print_table
from stream_anomaly.durations import format_duration, parse_duration
from stream_anomaly.runners.replay import Replayed

_MOST_ROWS = 50


def print_incidents(replayed: Replayed) -> None:
    zone = ZoneInfo(replayed.engine.config.timezone)
    firing = [alert for alert in replayed.alerts if alert.status == "firing"]
    strongest = {alert.id for alert in sorted(firing, key=_strength)[-_MOST_ROWS:]}
    ends = {alert.incident: alert for alert in replayed.alerts if alert.status == "resolved"}
    still_open = {alert.incident for alert in replayed.engine.firing()}
    rows = [
        (
            f"{datetime.fromisoformat(alert.started).astimezone(zone):%Y-%m-%d %H:%M:%S}",
            "ongoing" if alert.incident in still_open else _lasted(ends.get(alert.incident)),
            alert.severity,
            alert.message + "".join(f"; {name}={cell}" for name, cell in (alert.row or {}).items()),
        )
        for alert in firing
        if alert.id in strongest
    ]
    if rows:
        print_table((f"started ({zone.key})", "lasted", "severity", "what happened"), rows)
    if len(firing) > len(rows):
        print(f"These are the {len(rows)} strongest of {len(firing):,} incidents; --alerts PATH writes all.")
    print(outcome(replayed))


def print_choices(time: str | None, values: Sequence[str]) -> None:
    """Shows the columns that the user left to us."""
    chosen = [f"time: {time}"] * bool(time) + [f"values: {', '.join(values)}"] * bool(values)
    if chosen:
        note("; ".join(chosen))


def outcome(replayed: Replayed) -> str:
    summaries = replayed.engine.summaries()
    points, series = sum(own.points for own in summaries), sum(own.series for own in summaries)
    incidents = sum(alert.status == "firing" for alert in replayed.alerts)
    if not incidents and series == sum(own.learning for own in summaries):
        return f"Nothing was judged: {points:,} points in {series:,} series are too short a history."
    return f"{incidents:,} incident{'s' * (incidents != 1)} in {points:,} points of {series:,} series."


def _strength(alert: Alert) -> tuple[bool, float]:
    return alert.severity == "critical", alert.score or 0


def _lasted(end: Alert | None) -> str:
    if end is None:
        return ""
    return format_duration(
        parse_duration(datetime.fromisoformat(end.time) - datetime.fromisoformat(end.started))
    )
