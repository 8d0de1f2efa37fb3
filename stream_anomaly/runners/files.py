"""From files, or a table in memory, to typed rows in time order."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pyarrow as pa

from stream_anomaly.durations import DAY
from stream_anomaly.errors import InputError
from stream_anomaly.points import Ints
from stream_anomaly.rows.arrays import texts, to_arrow, to_numpy
from stream_anomaly.rows.cells import Ambiguous, filled, plain
from stream_anomaly.rows.columns import UnknownColumn, find, is_unnamed
from stream_anomaly.rows.request import FILE_COLUMN, Request
from stream_anomaly.rows.shaper import UNREADABLE_TIME, Shaper
from stream_anomaly.rows.skipped import Skipped
from stream_anomaly.runners.ahead import read_ahead
from stream_anomaly.runners.ordering import BATCH_ROWS, RUN_BYTES, in_order, regroup, sort_by_time
from stream_anomaly.zone import as_text
from stream_anomaly_connectors.sources.file import open_file
from stream_anomaly_connectors.sources.file_base import BROKEN_LINE, Chunk, Reader
from stream_anomaly_connectors.sources.file_columnar import TableReader

_ENOUGH_TO_JUDGE = 1000  # rows


def open_files(paths: Sequence[str | Path], request: Request) -> "Input":
    """`-` is standard input."""
    if not paths:
        raise InputError("name at least one file, or - for standard input")
    if repeated := [path for path, count in Counter(map(Path, paths)).items() if count > 1]:
        raise InputError(f"{repeated[0]} is named twice")
    counts = Counter(Path(path).name for path in paths)
    names = [str(path) if counts[Path(path).name] > 1 else Path(path).name or str(path) for path in paths]
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="stream-anomaly-")))
        readers = [
            open_file(path, "standard input" if name == "-" else name, scratch)
            for path, name in zip(paths, names, strict=True)
        ]
        return Input(readers, request, scratch, stack)


def open_table(table: Any, request: Request) -> "Input":
    """A pandas DataFrame, or anything that Arrow can make a table of."""
    from stream_anomaly.rows.tables import as_table

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="stream-anomaly-")))
        return Input([TableReader(as_table(table), "the table")], request, scratch, stack)


class Input:
    """Rows that can be read more than once. As a context manager it removes its temporary files."""

    def __init__(self, readers: list[Reader], request: Request, scratch: Path, stack: ExitStack) -> None:
        self._request, self._scratch = request, scratch
        self._shaper, self._files = _open(readers, request)
        self.time, self.numbers = self._shaper.time, self._shaper.numbers
        self.skipped = Skipped()
        self.progress = 0.0
        if len(self._files) > 1:
            self._files.sort(key=self._first_time)
        self._pass: Generator[pa.RecordBatch, None, None] | None = None
        self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_pass()
        self._stack.close()

    def batches(self, sort: bool) -> Iterator[pa.RecordBatch]:
        """All rows from the start, none of the batches empty. Without `sort`, this may raise `OutOfOrder`."""
        self._end_pass()
        self.skipped.counts.clear()
        self.skipped.examples.clear()
        if sort:
            rows = sort_by_time(read_ahead(self._rows(0.5)), self._scratch, self._on_merge)
        else:
            rows = in_order(filter(len, self._rows(1)))
        self._pass = self._to_the_end(read_ahead(regroup(rows, BATCH_ROWS * 0.75, RUN_BYTES // 2)))
        return self._pass

    def _to_the_end(self, rows: Iterator[pa.RecordBatch]) -> Generator[pa.RecordBatch, None, None]:
        yield from rows
        self.progress = 1.0

    def _end_pass(self) -> None:
        if self._pass:
            self._pass.close()

    def _on_merge(self, share: float) -> None:
        self.progress = 0.5 + share / 2

    def _rows(self, share_of_work: float) -> Iterator[pa.RecordBatch]:
        spans = []
        for done, file in enumerate(self._files):
            self._shaper.start_source(file.reader.commas_likely)
            faults, count, times = Skipped(), 0, []
            for chunk in file.chunks():
                found = Skipped()
                found.add(BROKEN_LINE, chunk.broken, chunk.example)
                rows = self._shape(file, chunk, found)
                for cause, number in found.counts.items():
                    for account in (faults, self.skipped):
                        account.add(cause, number, found.examples[cause])
                count += len(chunk.rows) + chunk.broken
                if count >= _ENOUGH_TO_JUDGE:
                    self._refuse_mostly_unreadable(file, faults, count)
                if (
                    len(rows)
                    and len(self._files) > 1
                    and not (self._request.keys or self._request.counts_events)
                ):
                    times += _span(to_numpy(rows["time"]))
                self.progress = (done + file.reader.progress) / len(self._files) * share_of_work
                yield rows
            self._refuse_mostly_unreadable(file, faults, count)
            spans += [(min(times), max(times), file.reader.name)] if times else []
        for (_, end, earlier), (start, _, later) in pairwise(sorted(spans)):
            if start < end:
                raise InputError(
                    f"{earlier} and {later} overlap in time from {as_text(start)}; "
                    f"give --key {FILE_COLUMN} to judge each file as a series of its own"
                )

    def _shape(self, file: "_File", chunk: Chunk, skipped: Skipped) -> pa.RecordBatch:
        """Where the chunk is ambiguous, the rest of its file, and then the other files, may settle it."""

        def place(row: int) -> str:
            return f"{file.reader.name} {file.reader.unit} {chunk.places[row]}"

        others = (other for other in self._files if other is not file)
        evidence = (later.rows for source in (file, *others) for later in source.chunks())
        while True:
            try:
                return self._shaper(chunk.rows, skipped, place)
            except Ambiguous as doubt:
                if (rows := next(evidence, None)) is None:
                    raise InputError(f"{file.reader.name}: {doubt}") from None
                self._shaper.study(rows)

    def _first_time(self, file: "_File") -> float:
        self._shaper.start_source(file.reader.commas_likely)
        rows = file.renamed(file.reader.sample())
        with suppress(IndexError):
            return int(self._shape(file, Chunk(rows, range(len(rows))), Skipped())["time"][0].as_py())
        return np.inf

    def _refuse_mostly_unreadable(self, file: "_File", faults: Skipped, count: int) -> None:
        broken, timeless = (faults.counts.get(cause, 0) for cause in (BROKEN_LINE, UNREADABLE_TIME))
        if 2 * (broken + timeless) > count:
            if broken > timeless:
                raise InputError(
                    f"most lines of {file.reader.name} are broken; {faults.examples[BROKEN_LINE]}"
                )
            raise InputError(
                f"most times are unreadable: {faults.examples[UNREADABLE_TIME]}; name the right column "
                "with --time, or give its pattern, as in --time-format '%d.%m.%Y %H:%M'"
            )
        for name, tally in self._shaper.tallies.items():
            if tally.unreadable > tally.readable:
                raise InputError(f"most values of column {name!r} are no numbers: {tally.example}")


class _File:
    """A reader's columns under the names that the shaper knows them by."""

    def __init__(self, reader: Reader, known: Sequence[str], wanted: Sequence[str]) -> None:
        self.reader = reader
        self._with_name = FILE_COLUMN in wanted and FILE_COLUMN not in known
        self._spellings = {
            name: find(name, known) for name in wanted if name != FILE_COLUMN or not self._with_name
        }

    @property
    def missing(self) -> list[str]:
        return [name for name, spelling in self._spellings.items() if spelling is None]

    def chunks(self) -> Iterator[Chunk]:
        for chunk in self.reader.chunks(list(dict.fromkeys(filter(None, self._spellings.values())))):
            yield chunk._replace(rows=self.renamed(chunk.rows))

    def renamed(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        columns = {name: rows[spelling] for name, spelling in self._spellings.items()}
        if self._with_name:
            same = to_arrow(np.zeros(len(rows), np.int32))
            columns[FILE_COLUMN] = pa.DictionaryArray.from_arrays(same, texts([self.reader.name]))
        return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))


def _open(readers: list[Reader], request: Request) -> tuple[Shaper, list[_File]]:
    """The first file that has rows decides the columns, and the others must have them too."""
    shaper, files = None, []
    for reader in readers:
        sample = reader.sample()
        if not len(sample):
            continue
        shaper = shaper or _make_shaper(reader, request)
        if _File(reader, sample.schema.names, shaper.columns).missing:
            reader.discover()
            sample = reader.sample()
        files.append(_File(reader, sample.schema.names, shaper.columns))
        for name in files[-1].missing:
            raise InputError(f"{reader.name}: {UnknownColumn(name, sample.schema.names)}")
    if shaper is None:
        raise InputError(
            f"{readers[0].name} has no rows" if len(readers) == 1 else "none of the files has rows"
        )
    return shaper, files


def _make_shaper(reader: Reader, request: Request) -> Shaper:
    if not request.all_numbers:
        with suppress(InputError):
            return Shaper(request, _samples(reader, False))
    reader.discover()
    sample = _samples(reader, request.all_numbers)
    try:
        return Shaper(request, sample)
    except InputError as error:
        raise InputError(f"{reader.name}: {error}") from None


def _samples(reader: Reader, look_further: bool) -> dict[str, pa.Array]:
    """Each column's first cells. With `look_further`, its first that aren't empty, wherever they are."""
    rows = reader.sample()
    sample = {FILE_COLUMN: texts([reader.name])} | dict(zip(rows.schema.names, rows.columns, strict=True))
    empty = [
        name
        for name in sample
        if look_further and not is_unnamed(name) and not len(filled(plain(sample[name])))
    ]
    for chunk in reader.chunks(empty) if empty else ():
        sample |= {
            name: filled(plain(chunk.rows[name])) for name in empty if not len(filled(plain(sample[name])))
        }
        if all(len(sample[name]) for name in empty):
            break
    return sample


def _span(times: Ints) -> list[int]:
    """The first and the last time, leaving out strays such as 1970."""
    low, middle, high = np.quantile(times, [0.25, 0.5, 0.75], method="nearest").tolist()
    near = times[np.abs(times.astype(np.float64) - middle) <= max(365 * DAY, 10 * (high - low))]
    return [int(near.min()), int(near.max())]
