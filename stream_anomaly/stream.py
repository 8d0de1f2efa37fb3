"""The pipeline for a program that has its own consumer."""

from collections.abc import Callable
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa

from stream_anomaly.alert import Alert
from stream_anomaly.disk import write_arrays
from stream_anomaly.errors import InputError
from stream_anomaly.frames import ConfigSource, configure, zone_of
from stream_anomaly.parsing.inferred import Inferred
from stream_anomaly.parsing.parser import Parser
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.parsing.tables import as_columns
from stream_anomaly.pipeline import Pipeline
from stream_anomaly.saved import encode
from stream_anomaly.state.journal import Cursor, cursor_in
from stream_anomaly.zone import as_nanoseconds
from stream_anomaly_connectors.sources.files.columnar import Batches, TableReader


class Stream:
    """Takes rows batch by batch, and returns the alerts that each batch raises.

    The options are those of `detect`, except that values must be named. Buckets close once the rows' time is
    `grace` past their end. `on_scores` is called with a DataFrame of each batch's scores.
    """

    def __init__(
        self,
        *,
        config: ConfigSource = None,
        on_scores: Callable[[pd.DataFrame], None] | None = None,
        **options: Any,
    ) -> None:
        self._config = configure(config, options)
        self._zone_given = "timezone" in self._config.model_fields_set
        self._config.require_values()
        publish = on_scores and (lambda table: on_scores(table.to_pandas()))
        self._pipeline = Pipeline(self._config, on_scores=publish)
        self._batches = Batches("the batch")
        self._parser: Parser | None = None
        self._inferred: Inferred | None = None  # by the parser of a save

    @property
    def skipped(self) -> Skipped:
        """`.counts` and `.examples` of the rows that could not be used, by cause."""
        return self._pipeline.engine.skipped

    def feed(self, rows: Any) -> list[Alert]:
        """A DataFrame, an Arrow-compatible table or a list of dicts."""
        columns, names = as_columns(rows, self._parser.columns if self._parser else ())
        if not (columns and len(columns[0])):
            return []
        if self._parser is None:
            table = pa.table(columns, names)
            if not self._zone_given and (zone := zone_of(table, self._config.time)) not in ("UTC", "+00:00"):
                raise InputError(f"the times are in {zone}; give Stream the `timezone` that seasons follow")
            sample = TableReader(table, "the batch").sample()
            self._parser = Parser(self._config.request(), sample, inferred=self._inferred)
        parts = [self._parser.parse(*part, self.skipped) for part in self._batches.of(columns, names)]
        # Even one part is copied: rows may wait, and the caller may reuse the memory behind them.
        return self._pipeline.step(pa.concat_batches(parts))

    def advance(self, time: datetime | str) -> list[Alert]:
        """No earlier row is to come, so a silent stream closes its buckets and raises no_data."""
        return self._pipeline.advance(as_nanoseconds(pd.Timestamp(time), self._config.timezone))

    def finish(self) -> list[Alert]:
        """The stream is over for good."""
        return self._pipeline.finish()

    def firing(self) -> list[Alert]:
        return self._pipeline.engine.firing()

    def save(self, path: str | PathLike[str]) -> None:
        """Writes all state to one file of plain arrays, which replaces an earlier one once it is whole."""
        cursor = Cursor(inferred=self._parser.inferred() if self._parser else self._inferred)
        write_arrays(Path(path), self._pipeline.snapshot() | {"cursor": encode(cursor)})

    def restore(self, path: str | PathLike[str]) -> list[Alert]:
        """Takes up a save. Returns the closing alerts for incidents of monitors that have gone or changed."""
        try:
            with np.load(path) as file:
                alerts = self._pipeline.restore(file)
                self._parser, self._inferred = None, cursor_in(file).inferred
        except InputError:
            raise
        except (BadZipFile, EOFError, KeyError, ValueError) as error:
            raise InputError(f"{path} is no state that this release can read: {error}") from None
        return alerts
