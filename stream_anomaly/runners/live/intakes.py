"""An intake for each source, since each has its own fields and its own way to write times and numbers."""

import numpy as np

from stream_anomaly.arrays import to_arrow
from stream_anomaly.config import Config
from stream_anomaly.engine.sources import SOURCE_COLUMN
from stream_anomaly.errors import InputError
from stream_anomaly.parsing.inferred import Inferred
from stream_anomaly.parsing.parser import EMPTY_VALUE
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.runners.live.intake import Intake, Parsed, SetAside, discard
from stream_anomaly_connectors.sources.live import Messages, Part


class Intakes:
    def __init__(
        self, config: Config, set_aside: SetAside = discard, inferred: Inferred | None = None
    ) -> None:
        self._config, self._set_aside = config, set_aside
        self._earlier = (inferred.sources or {0: inferred}) if inferred else {}
        self.by_source: dict[int, Intake] = {}
        self.proven = False  # the config has made rows of the sources that were read before
        self.is_lenient = False  # no message of any source is an error

    def inferred(self) -> Inferred | None:
        known = self._earlier | {key: one for key, own in self.by_source.items() if (one := own.inferred())}
        return Inferred(("", None, None), sources=known) if known.keys() - {0} else known.get(0)

    def __call__(self, messages: Messages, skipped: Skipped) -> Parsed:
        if not (messages.bodies and (part := messages.part)):
            return Parsed()
        intake = self.by_source.get(part.number) or self._add(part)
        if not part.is_shared:
            return intake(messages, skipped)
        try:
            parsed = intake(messages, faults := Skipped())
        except InputError as error:
            raise InputError(f"{part.source.describe()}: {error}") from None
        if intake.absent:  # those values are another source's
            faults.counts.pop(EMPTY_VALUE, None)
            faults.examples.pop(EMPTY_VALUE, None)
        skipped.merge(faults)
        if parsed.rows is None:
            return parsed
        numbers = to_arrow(np.full(len(parsed.rows), part.number, np.int32))
        return parsed._replace(rows=parsed.rows.append_column(SOURCE_COLUMN, numbers))

    def absent_from_all(self) -> list[str]:
        """In words, the columns that every source's first messages lacked."""
        first, *others = (own.absent for own in self.by_source.values())
        return [words for name, words in first.items() if all(name in other for other in others)]

    def _add(self, part: Part) -> Intake:
        given = {"time": part.source.time, "time_format": part.source.time_format}
        config = self._config.model_copy(update={name: own for name, own in given.items() if own})
        intake = self.by_source[part.number] = Intake(config, self._set_aside, self._earlier.get(part.number))
        intake.proven = self.is_lenient or (self.proven and (part.number in self._earlier or not part.number))
        intake.proven |= part.source.is_pushed  # or one bad batch in its spool would stop every start
        intake.is_shared = part.is_shared
        return intake
