"""From messages to typed rows. A bad message is counted and set aside, and costs no other."""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_anomaly.arrays import text_scalar, texts, to_arrow, to_numpy
from stream_anomaly.config import Config
from stream_anomaly.engine.coverage import Coverage, Needs, of_messages
from stream_anomaly.errors import InputError, suggest
from stream_anomaly.parsing.cells import is_empty, plain
from stream_anomaly.parsing.columns import choose_time
from stream_anomaly.parsing.inferred import Inferred
from stream_anomaly.parsing.parser import UNREADABLE_TIME, UNREADABLE_VALUE, Parser
from stream_anomaly.parsing.passthrough import with_cells
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.points import Flags, Ints
from stream_anomaly_connectors.sources.live import Messages

log = logging.getLogger(__name__)

RECORD_TIME = "_timestamp"  # Kafka's own time of a message, as a column
BROKEN, AMBIGUOUS = "broken message", "ambiguous"
_INDEX = "_message"  # goes through the parser as one more value
ENOUGH = 20  # messages; if so many can't be used, the config is at fault, not they
_MOST_RETRIES = 500

SetAside = Callable[[str, Messages, Sequence[int]], None]


def discard(*_: object) -> None:
    """For a trial or a second reading, which keeps no dead letters."""


class Parsed(NamedTuple):
    rows: pa.RecordBatch | None = None
    indices: Ints = np.empty(0, np.int64)  # of each row's message
    coverage: Sequence[Coverage] = ()


class _WrongFormat(InputError):
    """The source's `format` or schema fits none of its first messages."""


class Intake:
    """`inferred` is what an earlier one had learnt of the same source."""

    def __init__(
        self, config: Config, set_aside: SetAside = discard, inferred: Inferred | None = None
    ) -> None:
        config.require_values()
        request = config.request()
        self._config, self._request = config, replace(request, values=(*request.values, _INDEX))
        Parser(replace(request, time=request.time or RECORD_TIME), {}, lenient=True)  # tries the SQL
        self._set_aside, self._inferred = set_aside, inferred
        self._parser: Parser | None = None
        self._layout: Hashable = None
        self._undecoded = 0  # messages that another `format` might have read, before the first row
        self.proven = False  # the config has made rows of this source, so from now on no message is an error
        self.is_shared = False  # other sources may have the fields that this one lacks
        self.absent: dict[str, str] = {}  # the columns that the first messages lacked, also in words

    def inferred(self) -> Inferred | None:
        return self._parser.inferred() if self._parser else self._inferred

    def __call__(self, messages: Messages, skipped: Skipped) -> Parsed:
        if not messages.bodies:
            return Parsed()
        rows, indices, coverage = self._parse(messages, faults := Skipped())
        skipped.merge(faults)
        cause = max(faults.counts, key=faults.counts.__getitem__, default=None)
        example = f"{cause}: {faults.examples[cause]}" if cause else ""
        return Parsed(rows, indices, [of_messages(len(messages.bodies), rows, indices, example), *coverage])

    def _parse(self, messages: Messages, skipped: Skipped) -> Parsed:
        if self._parser is None or messages.decoder.layout != self._layout:
            self._parser, self._layout = self._plan(messages, skipped), messages.decoder.layout
        if (parser := self._parser) is None:
            return Parsed()
        own = tuple(name for name in self._fields if name not in messages.constants)
        raw, indices = messages.decoder.decode(messages.bodies, own or (_INDEX + "s",))
        if len(indices) < len(messages.bodies):
            self._broken(messages, np.setdiff1d(np.arange(len(messages.bodies)), indices), skipped)
        if not len(indices):
            return Parsed()
        raw = raw.append_column(_INDEX, to_arrow(indices))
        for name in messages.constants.keys() & self._fields:
            raw = raw.append_column(name, pa.repeat(text_scalar(messages.constants[name]), len(indices)))
        if RECORD_TIME in parser.columns and messages.timestamps:
            stamps = np.array(messages.timestamps(), np.int64)[indices]
            raw = raw.append_column(
                RECORD_TIME, to_arrow(stamps, stamps >= 0).view(pa.timestamp("ms", "UTC"))
            )
        if not (parts := self._typed(parser, raw, messages, skipped, count().__next__)):
            return Parsed()
        rows = with_cells(pa.concat_batches(parts) if len(parts) > 1 else parts[0])
        kept = to_numpy(rows[f"value:{_INDEX}"]).astype(np.int64)

        def filled(field: str) -> Flags:
            has_it = (
                ~is_empty(plain(raw[field])) if field in raw.schema.names else np.zeros(len(raw), np.bool_)
            )
            return has_it if len(kept) == len(raw) else has_it[np.searchsorted(indices, kept)]

        coverage = [*self._needs.coverage(rows, filled), *self._needs.of_queries(rows, messages.failures)]
        return Parsed(rows.drop_columns([f"value:{_INDEX}"]), kept, coverage)

    def _plan(self, messages: Messages, skipped: Skipped) -> Parser | None:
        inferred, is_new_file = self.inferred(), self._parser is not None
        everything, sample = np.arange(len(messages.bodies)), None
        try:
            if not len(sample := messages.decoder.sample(messages.bodies)):
                if self._request.time is None and not inferred:
                    self._broken(messages, everything, skipped)
                    return None
                sample = pa.table({})
            time = self._request.time or (None if is_new_file or not inferred else inferred.time)
            request = replace(self._request, time=time or self._time(sample, messages))
            labels = {name: texts([value]) for name, value in messages.constants.items()}
            parser = Parser(request, sample, lenient=True, labels=labels, inferred=inferred)
        except InputError as error:
            if isinstance(error, _WrongFormat) or (sample and len(sample) >= ENOUGH and not self.proven):
                raise
            self._reject(AMBIGUOUS, messages, everything, skipped, str(error))
            return None
        known = [*sample.schema.names, *messages.constants, *([RECORD_TIME] if messages.timestamps else [])]
        absent = [name for name in parser.columns if name not in (*known, _INDEX)] if len(sample) else []
        self.absent = {
            name: f"the first messages have no field {name!r}; {suggest(name, known)}" for name in absent
        }
        if len(sample) >= ENOUGH and not self.proven:
            unused = [name.casefold() for name in known if name not in parser.columns]
            for name, words in self.absent.items():
                # In JSON a field may be rare, so only one with a near twin is surely misspelt.
                is_wrong = messages.decoder.layout or get_close_matches(name.casefold(), unused, cutoff=0.8)
                is_named = name in (*self._request.keys, *self._request.values, *self._request.hashed)
                if name == parser.time or (is_wrong and is_named and not self.is_shared):
                    raise InputError(words)
        for words in () if self.is_shared else self.absent.values():
            log.warning("%s", words)
        if self._request.time is None and not (inferred and inferred.time == parser.time):
            log.info("taking the time from the field %r; `time` in the config can name another", parser.time)
        if messages.decoder.layout and (is_new_file or not inferred):
            parser.start_source(messages.decoder.commas_likely)
        self._fields = tuple(name for name in parser.columns if name not in (_INDEX, RECORD_TIME))
        self._needs = Needs(self._config, self._fields)
        return parser

    def _time(self, sample: pa.RecordBatch, messages: Messages) -> str:
        try:
            columns = dict(zip(sample.schema.names, sample.columns, strict=True))
            return choose_time(columns, self._request.time_format)
        except InputError:
            if messages.timestamps:
                return RECORD_TIME
            raise

    def _typed(
        self,
        parser: Parser,
        raw: pa.RecordBatch,
        messages: Messages,
        skipped: Skipped,
        retries: Callable[[], int],
    ) -> list[pa.RecordBatch]:
        """Halves a batch that fails, until the rows at fault stand alone."""
        indices = to_numpy(raw[_INDEX])
        try:
            rows = parser(raw, skipped, lambda row: messages.origin(int(indices[row])))
        except InputError as error:
            if retries() > _MOST_RETRIES and not self.proven:
                raise
            if len(raw) == 1:
                self._reject(AMBIGUOUS, messages, indices, skipped, str(error))
                return []
            halves = raw.slice(0, len(raw) // 2), raw.slice(len(raw) // 2)
            return [rows for half in halves for rows in self._typed(parser, half, messages, skipped, retries)]
        self._set_aside(UNREADABLE_TIME, messages, indices[parser.dropped].tolist())
        self._set_aside(UNREADABLE_VALUE, messages, indices[parser.unreadable].tolist())
        self.proven |= len(rows) > 0
        return [rows]

    def _broken(self, messages: Messages, indices: Ints, skipped: Skipped) -> None:
        filled = [index for index in indices.tolist() if messages.bodies[index]]
        fault = messages.decoder.fault(messages.bodies[filled[0]] or b"") if filled else None
        why = f"{messages.origin(filled[0])}: {fault}" if fault else ""
        if fault and len(indices) == len(messages.bodies) and not self.proven:
            self._undecoded += len(filled)
            if self._undecoded >= ENOUGH:
                raise _WrongFormat(f"no message can be read; {why}")
        self._reject(BROKEN, messages, indices, skipped, why)

    def _reject(self, cause: str, messages: Messages, indices: Ints, skipped: Skipped, why: str = "") -> None:
        skipped.add(cause, len(indices), why or messages.origin(int(indices[0])))
        self._set_aside(cause, messages, indices.tolist())
