"""Range queries on a Prometheus server, or on one with its API."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from stream_anomaly.alert import LABELS
from stream_anomaly.durations import DAY, MINUTE, SECOND
from stream_anomaly.settings import Duration
from stream_anomaly_connectors.sources.live import Source
from stream_anomaly_connectors.sources.prometheus.api import Api
from stream_anomaly_connectors.sources.prometheus.history import History
from stream_anomaly_connectors.sources.prometheus.pages import Pager, Plan, Position
from stream_anomaly_connectors.sources.prometheus.reader import PrometheusReader
from stream_anomaly_connectors.web import WebAddress, WebService, public

_HISTORY, _FEWEST_STEPS, _MOST_STEPS = 28 * DAY, 400, 100_000
# A scrape's samples have the time of its start, and are stored at its end: by default within 10 seconds.
_SHORTEST_DELAY, _LONGEST_DELAY = 10 * SECOND, 30 * SECOND


class Prometheus(Source, WebService):
    url: WebAddress
    queries: dict[str, str] = Field(min_length=1)
    step: Duration = Field(MINUTE, ge=SECOND)
    history: Duration | None = None
    delay: Duration | None = None
    heartbeat: str | None = "up"
    timeout: Duration = Field(30 * SECOND, gt=0)
    time: str = "time"
    keys: tuple[tuple[str, tuple[str, ...]], ...] = ()  # from the monitors: a query, and labels that it needs
    _is_trial: bool = False

    is_sampled = True

    def open(self, position: dict[str, Any]) -> PrometheusReader:
        return PrometheusReader(self._pager(position), position)

    def past(self) -> History:
        return History(self._pager({}), self.describe())

    def recent(self) -> Self:
        own = self.model_copy()
        own._is_trial = True
        return own

    def owns(self, position: dict[str, Any]) -> bool:
        return Position.parse(position) is not None

    def describe(self) -> str:
        return f"Prometheus at {public(self.url)} ({', '.join(self.queries)})"

    def _pager(self, position: dict[str, Any]) -> Pager:
        history = min(max(_HISTORY, _FEWEST_STEPS * self.step), _MOST_STEPS * self.step)
        delay = min(max(self.step, _SHORTEST_DELAY), _LONGEST_DELAY)
        plan = Plan(
            self.queries,
            self.step // SECOND,
            (history if self.history is None else self.history) // SECOND,
            (delay if self.delay is None else self.delay) / SECOND,
            self.heartbeat,
            self.time,
            self.keys,
            self._is_trial,
        )
        api = Api(self.client(self.timeout / SECOND), self.url.get_secret_value(), self.timeout / SECOND)
        return Pager(api, plan, Position.parse(position))

    @field_validator("queries", mode="before")
    @classmethod
    def _by_name(cls, given: Any) -> Any:
        if not isinstance(given, dict) or any(isinstance(own, dict | list | None) for own in given.values()):
            raise ValueError("""give each a name and quote it, like {errors: 'rate(errors_total[5m])'}""")
        return given

    @field_validator("heartbeat", mode="before")
    @classmethod
    def _or_none(cls, given: Any) -> Any:
        return given or None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.step % SECOND:
            raise ValueError("`step` must be whole seconds")
        if taken := self.queries.keys() & {self.time, LABELS}:
            raise ValueError(f"a query can't be called {taken.pop()!r}, as that is another column")
        return self
