"""What a task does with its part of the input: tables, Kafka's messages and files become typed rows."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from stream_anomaly.arrays import to_numpy
from stream_anomaly.config import Config
from stream_anomaly.engine.coverage import Coverage
from stream_anomaly.errors import InputError
from stream_anomaly.parsing.parser import Parser
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.runners.files import BATCH_BYTES, BATCH_ROWS, open_files
from stream_anomaly.runners.live.intake import Intake
from stream_anomaly.runners.ordering import regroup
from stream_anomaly.runners.spark.shuffle import UNUSABLE, Split
from stream_anomaly.runners.spark.versions import Version, copy_of
from stream_anomaly_connectors.decoders.decoder import Bodies, Decoder, Unavailable
from stream_anomaly_connectors.decoders.json import JSON
from stream_anomaly_connectors.sources.files.columnar import TableReader
from stream_anomaly_connectors.sources.live import Messages

Batches = Iterable[pa.RecordBatch]

_LONGEST_WAIT = 60  # seconds, for a schema registry


def of_table(config: Config, sample: pa.RecordBatch | None, task: int, batches: Batches) -> Iterator[Split]:
    """Without a sample that all tasks share, each goes by its own first rows."""
    parser = None
    for number, batch in enumerate(regroup(batches, BATCH_ROWS, BATCH_BYTES)):
        reader = TableReader(pa.Table.from_batches([batch]), "the DataFrame")
        parser = parser or Parser(config.request(), reader.sample() if sample is None else sample)
        columns = parser.columns or reader.sample().schema.names
        for part, chunk in enumerate(reader.chunks(columns)):
            yield Split(parser(chunk.rows, skipped := Skipped()), skipped, (task, number, part))


def of_messages(config: Config, task: int, batches: Batches, decoder: Decoder = JSON) -> Iterator[Split]:
    """Each split has the number of offsets that it spans, which is what `maxOffsetsPerTrigger` limits."""
    intake, ends = Intake(config), dict[int, int]()
    for number, batch in enumerate(regroup(batches, BATCH_ROWS, BATCH_BYTES)):
        partitions, offsets = batch["partition"].to_pylist(), to_numpy(batch["offset"])
        stamps = to_numpy(batch["timestamp"].cast(pa.int64())) // 1000
        bodies, origin = batch["value"].to_pylist(), partial(_origin, partitions, offsets)
        _await_schemas(decoder, bodies)
        messages = Messages(bodies, partitions, origin, stamps.tolist, decoder)
        coverage: Sequence[Coverage] | None = None
        try:
            rows, _, coverage = intake(messages, skipped := Skipped())
        except InputError as error:
            rows, skipped = None, Skipped({UNUSABLE: len(batch)}, {UNUSABLE: str(error)})
        spanned = 0  # compaction and transactions leave offsets without a message
        for partition in set(partitions):
            own = offsets[to_numpy(batch["partition"]) == partition]
            spanned += int(own[-1]) + 1 - ends.get(partition, int(own[0]))
            ends[partition] = int(own[-1]) + 1
        yield Split(
            rows, skipped, (partitions[0], int(offsets[0]), task, number), partitions[0], spanned, coverage
        )


def of_paths(
    config: Config, groups: Sequence[Sequence[tuple[Path, str]]], task: int, batches: Batches
) -> Iterator[Split]:
    """The batches number the groups of files, each with its name, that this task is to read."""
    for number in chain.from_iterable(batch["id"].to_pylist() for batch in batches):
        paths, names = zip(*groups[number], strict=True)
        yield from _of_files(config, paths, names, number)


def of_folder(config: Config, task: int, batches: Batches) -> Iterator[Split]:
    """The batches name files of the folder source, which are read as `replay` would read them."""
    for file in chain.from_iterable(batch.to_pylist() for batch in batches):
        path = Path(file["path"])
        try:
            with copy_of(path, file["version"]) as copy:
                if not copy:
                    raise InputError(f"{path.name} was deleted or replaced before it could be read")
                known = _rows_in(config, copy, file["previous"]) if file["previous"] else 0
                yield from _of_files(config, [copy], [path.name], task, known)
        except InputError as error:
            yield Split(None, Skipped({UNUSABLE: 1}, {UNUSABLE: str(error)}), (task,))


def _rows_in(config: Config, path: Path, version: Version) -> int:
    """How many rows this earlier version had, if the file has only grown since. Otherwise 0."""
    with suppress(InputError), copy_of(path, version) as copy:
        if copy:
            with open_files([copy], config.request()) as source:
                return sum(map(len, source.as_written()))
    return 0


def _of_files(
    config: Config, paths: Sequence[Path], names: Sequence[str], number: int, skip: int = 0
) -> Iterator[Split]:
    """As in a replay, files are ranked by their first times. `skip` leaves out so many first rows."""
    first = None
    with open_files(paths, config.request(), names) as source:
        for part, rows in enumerate(regroup(source.as_written(), BATCH_ROWS, BATCH_BYTES)):
            first = rows["time"][0].as_py() if first is None else first
            yield Split(rows.slice(min(skip, len(rows))), Skipped(), (first, number, part))
            skip = max(skip - len(rows), 0)
        yield Split(None, source.skipped, (number,))


def _await_schemas(decoder: Decoder, bodies: Bodies) -> None:
    """In the end the task fails. That stops the query before these messages, and the sinks are told."""
    deadline = time.monotonic() + _LONGEST_WAIT
    while not decoder.is_ready(bodies):
        try:
            return decoder.prepare(bodies)
        except Unavailable:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def _origin(partitions: Sequence[int], offsets: np.ndarray, index: int) -> str:
    return f"partition {partitions[index]}, offset {offsets[index]}"
