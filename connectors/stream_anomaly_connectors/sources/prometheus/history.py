"""The server's history up to now, as a table that a replay reads like a file."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from stream_anomaly.errors import InputError
from stream_anomaly_connectors.sources.files.reader import Chunk
from stream_anomaly_connectors.sources.prometheus.api import Failure, TooSlow
from stream_anomaly_connectors.sources.prometheus.pages import Page, Pager

_TRIES = 4  # of a page that is too slow, each with half the steps


class History:
    unit = "row"
    commas_likely = False

    def __init__(self, pager: Pager, name: str) -> None:
        self._pager, self.name, self.progress = pager, name, 0.0
        self.losses: dict[str, None] = {}
        self._unread: dict[tuple[str, int], int] = {}  # by query and the step before: the last that it lacks
        self._until = pager.newest()
        self._first: list[Page] = []  # those that the sample is from
        while not any(page.rows for page in self._first) and (pages := self._next()):
            self._first = pages
        self._sample = next((page.rows for page in self._first if page.rows), None)

    @property
    def headings(self) -> list[str]:
        return list(self.sample().schema.names)

    def sample(self) -> pa.RecordBatch:
        if self._sample is None:
            raise InputError(f"{self.name} gives no series within its `history`")
        return self._sample

    def discover(self) -> None:
        """A label may be newer than the first page."""
        for rows in self._rows():
            for name in set(rows.schema.names) - set(self.headings):
                self._sample = self.sample().append_column(name, pa.nulls(len(self.sample()), pa.string()))

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        done = 0
        for rows in self._rows():
            cells = [rows[name] if name in rows.schema.names else pa.nulls(len(rows)) for name in columns]
            yield Chunk(pa.RecordBatch.from_arrays(cells, columns), range(done + 1, done + 1 + len(rows)))
            done += len(rows)

    def unread(self) -> list[tuple[str, int, int]]:
        """Each query's spans of steps so far that were left out or failed, in seconds. For any thread."""
        return [(query, start, end) for (query, start), end in self._unread.copy().items()]

    def close(self) -> None:
        self._pager.api.close()

    def _rows(self) -> Iterator[pa.RecordBatch]:
        pages, start = self._first, self._first[0].position.last_step
        before, since = start, dict[str, int]()
        while pages:
            for page in pages:
                if page.rows is None or len(page.rows):  # an empty page within a gap doesn't end it
                    lacking = (name for name in self._pager.plan.queries if page.failures.get(name, True))
                    since = {name: since.get(name, before) for name in lacking}
                before = page.position.last_step
                self._unread |= dict.fromkeys(since.items(), before)
                self.progress = (page.position.last_step - start) / max(self._until - start, 1)
                self.losses |= dict.fromkeys(filter(None, [page.loss, *page.failures.values()]))
                if page.rows:
                    yield page.rows
            self._pager.position = pages[-1].position
            pages = self._next()

    def _next(self, tries: int = _TRIES) -> list[Page]:
        try:
            return self._pager.pages(self._until)
        except Failure as failure:
            if isinstance(failure, TooSlow) and tries > 1:
                return self._next(tries - 1)
            raise InputError(f"cannot read {self.name}: {failure}") from None
