"""The routes that only read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Annotated, Any

import msgspec

from stream_anomaly.alerting.worker import Link
from stream_anomaly.console import charts
from stream_anomaly.console.api import Call, NotFound, Route
from stream_anomaly.console.incidents import Incidents, Page, Wanted, headline
from stream_anomaly.console.standing import Standing, overview
from stream_anomaly.durations import DAY, parse_duration
from stream_anomaly.errors import InputError
from stream_anomaly.eventtime.tick import END
from stream_anomaly.state import history
from stream_anomaly.state.scores.names import Named, series_id
from stream_anomaly.state.scores.points import StoredPoints
from stream_anomaly.state.scores.store import ScoreStore
from stream_anomaly.ui.chart import MILLISECOND

_MOST_SHADED, _MOST_LISTED = 1000, 50  # incidents of one series

Milliseconds = Annotated[int, msgspec.Meta(ge=-(END // MILLISECOND), le=END // MILLISECOND)]


class _Span(msgspec.Struct, forbid_unknown_fields=True):
    start: Milliseconds | None = None
    end: Milliseconds | None = None
    last: str | None = None  # a duration
    incident: str | None = None


class Views:
    def __init__(self, standing: Callable[[], Standing], link: Link) -> None:
        self._standing, self._link = standing, link

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/overview", self._overview),
            Route("GET", "/incidents", self._incident_list),
            Route("GET", "/incidents/{incident}", self._incident),
            Route("GET", "/series", self._series_list),
            Route("GET", "/series/{series}", self._points),
            Route("GET", "/series/{series}/chart", self._chart),
        ]

    def _overview(self, _: Call) -> dict[str, Any]:
        return overview(self._standing(), [headline(own) for own in self._open()])

    def _incident_list(self, call: Call) -> list[dict[str, Any]]:
        with self._incidents() as incidents:
            return incidents.listed(call.parameters(Wanted))

    def _incident(self, call: Call) -> dict[str, Any]:
        with self._incidents() as incidents:
            return incidents.in_detail(call.path["incident"])

    def _series_list(self, call: Call) -> dict[str, Any]:
        page = call.parameters(Page)
        total, found = self._store().search(page.search, page.monitor, page.limit, page.offset)
        firing = {
            series_id(alert.monitor, alert.metric, alert.labels | where): alert.severity
            for alert in sorted(map(headline, self._open()), key=lambda alert: alert.severity == "critical")
            for where in [{}, *(cause["labels"] for cause in alert.causes or ())]
        }
        return {"total": total, "series": [own._asdict() | {"firing": firing.get(own.id)} for own in found]}

    def _points(self, call: Call) -> dict[str, Any]:
        named, points = self._read(call)
        with self._incidents() as incidents:
            span = self._span(call, points, incidents)
        return named._asdict() | charts.columns(charts.within(points, span))

    def _chart(self, call: Call) -> dict[str, Any]:
        named, points = self._read(call)
        with self._incidents() as incidents:
            own = list(islice(incidents.of_series(named.monitor, named.metric, named.labels), _MOST_SHADED))
            span, zone = self._span(call, points, incidents), self._standing().config.timezone
            chart = charts.drawn(points, span, [incidents.spanned(stored) for stored in own], zone)
            return named._asdict() | {"chart": chart, "incidents": incidents.as_json(own[:_MOST_LISTED])}

    def _span(self, call: Call, points: StoredPoints, incidents: Incidents) -> charts.Span:
        """By default the last day, or the last points of a series that has few in a day."""
        asked, times = call.parameters(_Span), points["time"]
        now = max(times.item(-1), self._standing().watermark or -END)
        if asked.start is not None or asked.end is not None:
            start = times.item(0) if asked.start is None else asked.start * MILLISECOND
            return start, now if asked.end is None else asked.end * MILLISECOND
        if asked.last:
            return now - parse_duration(asked.last), now
        if asked.incident:
            return charts.around(points, incidents.spanned(incidents.find(asked.incident)))
        return max(min(now - DAY, times[-50:].item(0)), times.item(0)), now

    def _read(self, call: Call) -> tuple[Named, StoredPoints]:
        found = self._store().read(call.path["series"], -END, END)
        if not found or not len(found[1]):
            raise NotFound("this series has no stored points from the last two weeks")
        return found

    def _store(self) -> ScoreStore:
        if not (store := self._standing().scores):
            raise InputError("a run on Spark keeps no scores")
        if not store.budget:
            raise InputError("no scores are kept, as console.disk is 0")
        return store

    def _open(self) -> list[history.Incident]:
        with self._standing().delivery.database.snapshot() as connection:
            return history.open_incidents(connection)

    @contextmanager
    def _incidents(self) -> Iterator[Incidents]:
        with (standing := self._standing()).delivery.database.snapshot() as connection:
            yield Incidents(standing, connection, self._link)
