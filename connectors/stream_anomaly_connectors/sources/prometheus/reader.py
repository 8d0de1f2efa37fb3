"""Polls in a thread, so that a slow query holds up nothing, and the next page comes while one is judged."""

import queue
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, cast

import msgspec
import numpy as np
import pyarrow as pa

from stream_anomaly.alert import LABELS
from stream_anomaly.durations import SECOND
from stream_anomaly.zone import as_text
from stream_anomaly_connectors.decoders.columns import COLUMNS, Rows
from stream_anomaly_connectors.sources.live import Messages, Progress
from stream_anomaly_connectors.sources.prometheus.api import Failure
from stream_anomaly_connectors.sources.prometheus.pages import Page, Pager

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 8  # seconds, before another try
_LOOK_EVERY = 0.05  # at the clock
_SERIES_WITHIN = 300  # or a query is probably misspelt

_News = Page | Exception | None  # None: the server answered, with nothing new


class PrometheusReader:
    def __init__(self, pager: Pager, saved: dict[str, Any]) -> None:
        self._pager, self._opened = pager, time.monotonic()
        self._position, self._saved = pager.position, saved
        self._is_skipping = False
        self._checked: int | None = None
        self._trouble: str | None = None
        self._news, self._stopping = queue.Queue[_News](1), threading.Event()
        threading.Thread(target=self._poll, name="prometheus", daemon=True).start()

    def read(self, timeout: float, paused: Collection[int]) -> tuple[Messages, Progress]:
        page = None
        if not paused:
            with suppress(queue.Empty):
                page = self._take(self._news.get(timeout=timeout))
        now, step = time.time_ns(), self._pager.plan.step
        # Event time is to stand still while steps are left out.
        lag = max(self._pager.newest() // step - self._position.last_step // step, int(self._is_skipping))
        if self._checked and not (lag or self._trouble):
            self._checked = now
        trouble = self._trouble
        if (
            not (lag or trouble or self._position.has_had_series)
            and time.monotonic() > self._opened + _SERIES_WITHIN
        ):
            trouble = "no query has given a series yet"
        lost = [page.loss] if page and page.loss else []
        messages = self._messages(page.rows, page.failures) if page and page.rows else Messages()
        return messages, Progress(self._saved, {0: lag}, self._checked, trouble, lost)

    def saved(self, position: dict[str, Any]) -> None:
        """The server keeps no position of ours."""

    def close(self) -> None:
        self._stopping.set()

    def _take(self, news: _News) -> Page | None:
        if isinstance(news, Failure):
            self._trouble = str(news)
            return None
        if isinstance(news, Exception):
            raise news
        self._trouble, self._checked = None, time.time_ns()
        if news:
            self._position, self._is_skipping = news.position, news.rows is None
            self._saved = msgspec.to_builtins(news.position)
        return news

    def _messages(self, rows: pa.RecordBatch, failures: Mapping[str, str | None]) -> Messages:
        def origin(index: int) -> str:
            return f"the series {rows[LABELS][index]} at {as_text(rows[0][index].value * SECOND)}"

        lanes = cast(Sequence[int], np.zeros(len(rows), np.int64))
        return Messages(Rows(rows), lanes, origin, decoder=COLUMNS, failures=failures)

    def _poll(self) -> None:
        pager, pause = self._pager, _FIRST_PAUSE
        with closing(pager.api):
            while not self._stopping.is_set():
                try:
                    pages = pager.pages()
                except Exception as error:
                    self._hand_over(error)
                    if not isinstance(error, Failure):
                        return
                    pages = []
                else:
                    for news in list[_News](pages) or [None]:
                        self._hand_over(news)
                if pages:
                    pause = _FIRST_PAUSE
                else:
                    self._stopping.wait(pause)
                    pause = min(2 * pause, _LONGEST_PAUSE)
                while pager.is_up_to_date and not self._stopping.wait(_LOOK_EVERY):
                    pass

    def _hand_over(self, news: _News) -> None:
        while not self._stopping.is_set():
            with suppress(queue.Full):
                return self._news.put(news, timeout=_LOOK_EVERY)
