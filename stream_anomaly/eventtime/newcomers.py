"""A monitor that joins a running service has a first start of its own: its past raises no alerts."""

from collections.abc import Callable
from functools import partial

import msgspec

from stream_anomaly.alert import Alert
from stream_anomaly.eventtime.backfill import Backfill
from stream_anomaly.zone import from_text


class Newcomers(msgspec.Struct):
    """The past ends when a monitor is added, or with the last row that the source had by then."""

    by_monitor: dict[str, Backfill] = {}

    def end_past(self, monitor: str, time: int, is_read: bool) -> None:
        if (own := self.by_monitor.get(monitor)) and not own.read:
            own.end, own.read = min(own.end, time), is_read

    def is_past(self, alert: Alert) -> bool:
        own = self.by_monitor.get(alert.monitor)
        return bool(own and alert.status == "firing" and from_text(alert.time) <= own.end)

    def withhold(self, alerts: list[Alert], watermark: int, untold: Callable[[], list[Alert]]) -> list[Alert]:
        """Once a monitor's past is judged, those of its incidents that are still open are announced."""
        for name, own in list(self.by_monitor.items()):
            its, others = _of(name, alerts), [alert for alert in alerts if alert.monitor != name]
            alerts = others + own.withhold(its, watermark > own.end, partial(self._still_open, name, untold))
            if own.over:
                del self.by_monitor[name]
        return alerts

    def _still_open(self, monitor: str, untold: Callable[[], list[Alert]]) -> list[Alert]:
        return _of(monitor, untold())


def _of(monitor: str, alerts: list[Alert]) -> list[Alert]:
    return [alert for alert in alerts if alert.monitor == monitor]
