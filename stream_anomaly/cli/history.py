"""What `replay` and `evaluate` read: the files that are named, or else the past of the config's source."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from stream_anomaly.config import Config
from stream_anomaly.runners.files import Input, open_files


class History(NamedTuple):
    files: list[Path]
    config: Config  # with only the monitors that these rows are for
    left_out: list[str]  # the others
    notes: list[str]  # complete once the rows have been read

    @classmethod
    def of(cls, files: list[Path] | None, config: Config) -> "History":
        if not files and config.queries:
            kept = config.on_queries()
            names = [own.name for own in config.monitors if own not in kept.monitors]
            note = f"Left out, as they watch other sources than Prometheus: {', '.join(names)}."
            return cls([], kept, names, [note] if names else [])
        match config.sources:
            case [{"type": "file", "path": path}] if not files:
                files = [Path(path)]
        return cls(files or [], config, [], [])

    @property
    def is_queried(self) -> bool:
        return bool(self.config.queries) and not self.files

    def open(self) -> AbstractContextManager[Input]:
        if not self.is_queried:
            return open_files(self.files, self.config.request())
        from stream_anomaly.runners.queries import open_queries

        return open_queries(self.config, self.notes)
