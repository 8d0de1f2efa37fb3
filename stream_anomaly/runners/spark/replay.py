"""`replay --engine spark`: each file is read by a task of its own."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

from stream_anomaly.alert import Alert
from stream_anomaly.config import Config
from stream_anomaly.engine.engine import Engine, Summary
from stream_anomaly.errors import InputError
from stream_anomaly.runners import wiring
from stream_anomaly.runners.files import names_of, open_files
from stream_anomaly.runners.replay import Replayed, notes_of
from stream_anomaly.runners.spark import query, splits
from stream_anomaly.runners.spark.job import Job
from stream_anomaly.runners.spark.session import session
from stream_anomaly.runners.spark.shard import Report
from stream_anomaly.zone import from_text


class Shards(Engine):
    """Answers for the shards' engines together, from their reports."""

    def __init__(self, config: Config, reports: Sequence[Report]) -> None:
        super().__init__(config)
        self._reports = reports
        for report in reports:
            self.skipped.merge(report.skipped)

    def firing(self) -> list[Alert]:
        return [alert for report in self._reports for alert in report.firing]

    def summaries(self) -> list[Summary]:
        return [_together(own) for own in zip(*(report.summaries for report in self._reports), strict=True)]


def replay(
    paths: Sequence[Path],
    config: Config,
    master: str | None,
    on_choices: Callable[[str | None, Sequence[str]], None],
) -> Replayed:
    """Takes files of any kind, or folders of Parquet files. `on_choices` is told the columns chosen."""
    lake = all(path.is_dir() for path in paths)
    job = None if lake else _job_for_files(paths, config)  # a mistake shows before Spark starts
    with session(master, wiring.spark_settings(config)) as spark:
        if job:
            frame, read = _read_files(spark, paths, job)
        else:
            frame, job, read = query.prepare(spark.read.parquet(*map(str, paths)), config)
        pairs = zip(config.monitors, job.config.monitors, strict=True)
        values = next((chosen.value for given, chosen in pairs if given.lacks_values), ())
        on_choices(None if config.time else job.config.time, values)
        alerts, reports = query.collect(query.findings(frame, replace(job, escalates=True), read))
    engine = Shards(job.config, reports)
    return Replayed(
        sorted(alerts, key=lambda alert: from_text(alert.time)),
        engine,
        reports[0].latest if reports else None,
        [*job.notes(), *notes_of(engine)],
    )


def _job_for_files(paths: Sequence[Path], config: Config) -> Job:
    if odd := [path for path in paths if str(path) == "-" or (path.exists() and not path.is_file())]:
        raise InputError(f"Spark reads either files or folders of Parquet files, and no pipe: {odd[0]}")
    with open_files(paths, config.request()) as source:
        return Job.of(config.with_values(source.numbers).model_copy(update={"time": source.time}))


def _read_files(spark: SparkSession, paths: Sequence[Path], job: Job) -> tuple[DataFrame, query.Read]:
    files = [*zip((path.absolute() for path in paths), names_of(paths), strict=True)]
    request = job.config.request()
    # Files of points without a key are one series, and whoever reads them must see whether they overlap.
    groups = [[file] for file in files] if request.keys or request.counts_events else [files]
    return spark.range(len(groups), numPartitions=len(groups)), partial(splits.of_paths, job.config, groups)


def _together(summaries: Iterable[Summary]) -> Summary:
    monitors, points, ties, series, learning, examples, counters, unjudged = zip(*summaries, strict=True)
    names = sorted(name for some in examples for name in some)
    counts = (sum(points), sum(ties), sum(series), sum(learning))
    return Summary(
        monitors[0], *counts, names[:3], sorted(set().union(*counters)), sorted(set().union(*unjudged))
    )
