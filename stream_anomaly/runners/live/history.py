"""What a source holds at the first start is learnt, but its old alerts are withheld."""

import numpy as np

from stream_anomaly.alert import Alert
from stream_anomaly.durations import MINUTE
from stream_anomaly.engine.engine import Engine

OLD = 15 * MINUTE  # at a first start, what is older than this is history


def news_of(
    alerts: list[Alert], engine: Engine, history: int, judged: bool
) -> tuple[list[Alert], int | None]:
    """The alerts to tell, and the end of history: None once that is `judged`, and what is open is told."""
    news = [alert for alert in alerts if time_of(alert) > history or alert.status == "resolved"]
    if not judged:
        return news, history
    told = {alert.incident for alert in news}
    return news + [alert for alert in engine.firing() if alert.incident not in told], None


def time_of(alert: Alert) -> int:
    return int(np.datetime64(alert.time.removesuffix("Z"), "ns").astype(np.int64))
