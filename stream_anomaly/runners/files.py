"""From files, or a table in memory, to typed rows in time order."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import chain, pairwise
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, Self

import numpy as np
import pyarrow as pa

from stream_anomaly.arrays import to_numpy
from stream_anomaly.durations import DAY
from stream_anomaly.errors import InputError
from stream_anomaly.eventtime.gaps import Span
from stream_anomaly.parsing.cells import Ambiguous
from stream_anomaly.parsing.parser import UNREADABLE_TIME, wanted_rows
from stream_anomaly.parsing.repeated_hour import RepeatedHour
from stream_anomaly.parsing.request import FILE_COLUMN, Request
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.points import Ints
from stream_anomaly.runners.ordering import SortedRuns, in_order, regroup
from stream_anomaly.runners.prefetch import read_ahead
from stream_anomaly.runners.sampling import File, match_columns
from stream_anomaly.zone import as_text
from stream_anomaly_connectors.sources.files.columnar import TableReader
from stream_anomaly_connectors.sources.files.opening import files_in, open_file
from stream_anomaly_connectors.sources.files.reader import BROKEN_LINE, Chunk, Reader

BATCH_ROWS = 220_000
BATCH_BYTES = 16 << 20
_BATCHES_AHEAD = 6  # read while the kernels load, and whenever the engine leaves a core free
_MOST_KEPT = 256 << 20  # bytes
_SORTED_IN_MEMORY = 4 << 20  # bytes
_ROWS_BEFORE_REFUSAL = 1000  # rows


def open_files(paths: Sequence[str | Path], request: Request, names: Sequence[str] = ()) -> "Input":
    """`-` is standard input, and a folder stands for its files."""
    found = list_files(paths)
    with ExitStack() as stack:
        readers = {
            stack.enter_context(
                open_file(path, "standard input" if name == "-" else name, request.sheet, request.encoding)
            ): path
            for path, name in zip(found, names or names_of(found), strict=True)
        }
        return Input(readers, request, stack)


def list_files(paths: Sequence[str | Path]) -> list[Path]:
    if not paths:
        raise InputError("name the files to read, or - for standard input")
    found = [own for path in paths for own in files_in(Path(path))]
    if repeated := [path for path, count in Counter(found).items() if count > 1]:
        raise InputError(f"{repeated[0]} is named twice")
    return found


def names_of(paths: Sequence[str | Path]) -> list[str]:
    """Without their folders, unless two would then be the same."""
    counts = Counter(Path(path).name for path in paths)
    return [str(path) if counts[Path(path).name] > 1 else Path(path).name or str(path) for path in paths]


def open_table(table: Any, request: Request) -> "Input":
    """A pandas DataFrame, or anything that Arrow can make a table of."""
    from stream_anomaly.parsing.tables import as_table

    return Input({TableReader(as_table(table), "the table"): Path()}, request, ExitStack())


class Input:
    """Rows that can be read more than once. As a context manager it removes its temporary files."""

    def __init__(self, readers: Mapping[Reader, Path], request: Request, stack: ExitStack) -> None:
        self._request = request
        self._parser, self._files = match_columns(readers, request)
        self.time, self.numbers = self._parser.time, self._parser.numbers
        self.skipped = Skipped()
        self.progress = 0.0
        # By monitor, the times so far for which the source could not be read.
        self.blind_spans: Callable[[], Mapping[str, Sequence[Span]]] | None = None
        if len(self._files) > 1:
            self._files = sorted(self._files, key=self._first_time)
        self._pass: Generator[pa.RecordBatch, None, None] | None = None
        self._room = 0  # bytes, for the rows of a pass
        self._kept: list[pa.RecordBatch] | None = None
        self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_pass()
        self._stack.close()

    def for_several_passes(self) -> Self:
        """The first whole pass keeps its rows for the others, unless they are too many."""
        self._room = _MOST_KEPT
        return self

    def batches(self, sort: bool) -> Iterator[pa.RecordBatch]:
        """All rows from the start, none of the batches empty. Without `sort`, this may raise `OutOfOrder`."""
        self._end_pass()
        if self._kept is not None:
            return iter(self._kept)
        self.skipped.counts.clear()
        self.skipped.examples.clear()
        self._pass = self._batches(sort)
        return self._pass

    def as_written(self) -> Iterator[pa.RecordBatch]:
        """All rows in the files' own order, for a caller that sorts them itself."""
        return self._rows(1)

    def _batches(self, sort: bool) -> Generator[pa.RecordBatch, None, None]:
        with ExitStack() as stack:
            if sort:
                unsorted = stack.enter_context(closing(read_ahead(self._rows(0.5))))
                spill = stack.enter_context(SpooledTemporaryFile(_SORTED_IN_MEMORY))
                rows = SortedRuns(unsorted, spill).merged(self._on_merge)
            else:
                rows = in_order(filter(len, self._rows(1)))
            kept, room = list[pa.RecordBatch](), self._room
            ahead = read_ahead(regroup(rows, BATCH_ROWS, BATCH_BYTES), _BATCHES_AHEAD)
            for batch in stack.enter_context(closing(ahead)):
                room -= batch.get_total_buffer_size()
                kept = [*kept, batch] if room > 0 else []
                yield batch
        self.progress, self._kept = 1.0, kept if room > 0 else None

    def _end_pass(self) -> None:
        if self._pass:
            self._pass.close()

    def _on_merge(self, share: float) -> None:
        self.progress = 0.5 + share / 2

    def _rows(self, share_of_work: float) -> Iterator[pa.RecordBatch]:
        hour = RepeatedHour(self._request.timezone, self._request.counts_events)
        return hour.over_both_passes(self._parsed(share_of_work))

    def _parsed(self, share_of_work: float) -> Iterator[tuple[pa.RecordBatch, bool]]:
        """Each batch, and whether it has times without a zone in an hour that the clocks repeat."""
        one_series = len(self._files) > 1 and not (self._request.keys or self._request.counts_events)
        spans: dict[str, list[int]] = {}
        for done, file in enumerate(self._files):
            repeated = 0
            for rows in self._rows_of(file):
                if one_series and len(times := to_numpy(wanted_rows(rows)["time"])):
                    spans.setdefault(file.table, []).extend(_span(times))
                self.progress = (done + file.reader.progress) / len(self._files) * share_of_work
                yield rows, repeated < (repeated := self._parser.in_repeated_hours)
        _refuse_overlap(spans)

    def _rows_of(self, file: File) -> Iterator[pa.RecordBatch]:
        self._parser.start_source(file.reader.commas_likely)
        faults, count = Skipped(), 0
        for chunk in file.chunks():
            faults.add(BROKEN_LINE, len(chunk.broken), chunk.example(file.reader))
            rows = self._parse(file, chunk, faults)
            count += len(chunk.rows) + len(chunk.broken)
            if count >= _ROWS_BEFORE_REFUSAL:
                self._refuse_mostly_unreadable(file, faults, count)
            yield rows
        self._refuse_mostly_unreadable(file, faults, count)
        for cause, number in faults.counts.items():
            self.skipped.add(cause, number, faults.examples[cause])

    def _parse(self, file: File, chunk: Chunk, skipped: Skipped) -> pa.RecordBatch:
        """Where the chunk is ambiguous, the rest of its file, and then the other files, may settle it."""

        def place(row: int) -> str:
            return f"{file.reader.name} {file.reader.unit} {chunk.places[row]}"

        others = (other for other in self._files if other is not file)
        evidence = (later.rows for source in chain([file], others) for later in source.chunks())
        while True:
            try:
                return self._parser(chunk.rows, skipped, place)
            except Ambiguous as ambiguity:
                if (rows := next(evidence, None)) is None:
                    raise InputError(f"{file.reader.name}: {ambiguity}") from None
                self._parser.infer_from(rows)

    def _first_time(self, file: File) -> float:
        self._parser.start_source(file.reader.commas_likely)
        rows = self._parse(file, Chunk(file.first_rows, range(len(file.first_rows))), Skipped())
        return int(rows["time"][0].as_py()) if len(rows) else np.inf

    def _refuse_mostly_unreadable(self, file: File, faults: Skipped, count: int) -> None:
        broken, without_time = (faults.counts.get(cause, 0) for cause in (BROKEN_LINE, UNREADABLE_TIME))
        if 2 * (broken + without_time) > count:
            if broken > without_time:
                raise InputError(
                    f"most lines of {file.reader.name} are broken; {faults.examples[BROKEN_LINE]}"
                )
            raise InputError(
                f"most times are unreadable: {faults.examples[UNREADABLE_TIME]}; name the right column "
                "with --time, or give its pattern, as in --time-format '%d.%m.%Y %H:%M'"
            )
        for name, tally in self._parser.tallies.items():
            if tally.unreadable > tally.readable:
                raise InputError(f"most values of column {name!r} are no numbers: {tally.example}")


def _refuse_overlap(spans: Mapping[str, list[int]]) -> None:
    ordered = sorted((min(times), max(times), name) for name, times in spans.items())
    for (_, end, earlier), (start, _, later) in pairwise(ordered):
        if start < end:
            raise InputError(
                f"{earlier} and {later} overlap in time from {as_text(start)}; "
                f"give --key {FILE_COLUMN} to judge each file as a series of its own"
            )


def _span(times: Ints) -> list[int]:
    """The first and the last time, leaving out strays such as 1970."""
    low, middle, high = np.quantile(times, [0.25, 0.5, 0.75], method="nearest").tolist()
    near = times[np.abs(times.astype(np.float64) - middle) <= max(365 * DAY, 10 * (high - low))]
    return [int(near.min()), int(near.max())]
