"""A config's `source` as one of Spark's streams."""

import json
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import pyspark
from pydantic import PositiveInt
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from stream_anomaly.errors import InputError
from stream_anomaly.runners.spark import query, splits
from stream_anomaly.runners.spark.folder import FolderReader, FolderSource
from stream_anomaly.runners.spark.java_client import java_properties
from stream_anomaly.runners.spark.job import Job
from stream_anomaly.settings import Settings
from stream_anomaly_connectors.sources.follow import File
from stream_anomaly_connectors.sources.kafka import Kafka
from stream_anomaly_connectors.sources.live import Source

log = logging.getLogger(__name__)

_OFFSETS_PER_SHARD = 250_000  # in one micro-batch


class Topic:
    def __init__(self, source: Kafka, job: Job, options: Mapping[str, Any]) -> None:
        if source.options:
            log.warning("source.options are for Python's clients; Spark's go in spark.options, as kafka.NAME")
        self.name, self._source = f"the topic {source.topic}", source
        self._options = {
            "subscribe": source.topic,
            "startingoffsets": source.start,
            "maxoffsetspertrigger": _OFFSETS_PER_SHARD * job.shards,
            **{f"kafka.{name}": setting for name, setting in java_properties(source).items()},
            **{name.lower(): value for name, value in options.items()},  # Spark ignores their case
        }
        self.job = replace(job, full_batch=int(self._options["maxoffsetspertrigger"]))

    def stream(self, spark: SparkSession, checkpoint: str) -> tuple[DataFrame, query.Read]:
        try:
            messages = spark.readStream.format("kafka").options(**self._options).load()
        except AnalysisException as error:
            if "Failed to find" not in str(error):
                raise
            raise InputError(
                "Spark lacks its Kafka connector; add to spark.options: "
                f'spark.jars.packages: "org.apache.spark:spark-sql-kafka-0-10_2.13:{pyspark.__version__}"'
            ) from None
        frame, _, read = query.prepare(messages, self.job.config, self._source.decoder())
        return frame, read

    def has_backlog(self, spark: SparkSession) -> bool:
        if self._options["startingoffsets"] == "latest":
            return False
        return not spark.read.format("kafka").options(**self._options).load().isEmpty()

    def without_secrets(self, text: str) -> str:
        return self._source.without_secrets(text)


class _FolderOptions(Settings):
    """Those of Spark's file source that apply, whose names may be in any case."""

    pathglobfilter: str = "*"
    recursivefilelookup: bool = False
    maxfilespertrigger: PositiveInt | None = None


class Folder:
    """Each file that appears in it is read once, whole."""

    def __init__(self, source: File, job: Job, options: Mapping[str, Any]) -> None:
        if not source.path.is_dir():
            raise InputError(
                f"source: {source.path} is no folder; Spark can't follow a growing file, "
                "so name a folder into which whole files are moved"
            )
        try:
            given = _FolderOptions.parse({name.lower(): value for name, value in options.items()})
        except InputError as error:
            raise InputError(f"spark.options, for a folder: {error}") from None
        path = str(source.path.absolute())
        patterns = _without_braces(given.pathglobfilter.replace("[^", "[!"))
        self._reader = FolderReader(path, patterns, given.recursivefilelookup, given.maxfilespertrigger)
        self.name, self.job = f"the folder {path}", job

    def stream(self, spark: SparkSession, checkpoint: str) -> tuple[DataFrame, query.Read]:
        reader = asdict(self._reader)
        with suppress(AnalysisException):  # only a checkpoint of format 1 has this log
            lines = spark.read.text(re.sub(r"[][{}*?\\]", r"\\\g<0>", checkpoint) + "/sources/0").collect()
            reader["logged"] = [line.value for line in lines if line.value.startswith("{")]
        spark.dataSource.register(FolderSource)
        files = spark.readStream.format(FolderSource.name()).option("reader", json.dumps(reader)).load()
        return files, partial(splits.of_folder, self.job.config)

    def has_backlog(self, spark: SparkSession) -> bool:
        return any(self._reader.listing())

    def without_secrets(self, text: str) -> str:
        return text


def for_spark(source: Source, job: Job, options: Mapping[str, Any]) -> Topic | Folder:
    if isinstance(source, Kafka):
        return Topic(source, job, options)
    if isinstance(source, File):
        return Folder(source, job, options)
    raise InputError(
        f"source: Spark can't read the type {type(source).__name__.lower()}, only kafka and file; "
        "leave out --engine spark, or give a stream of your own to stream_anomaly.spark.detect"
    )


def _without_braces(glob: str) -> list[str]:
    """`*.{csv,tsv}` is `*.csv` or `*.tsv`."""
    if not (braces := re.search(r"\{([^{}]*)\}", glob)):
        return [glob]
    return [own for part in braces[1].split(",") for own in _without_braces(glob.replace(braces[0], part, 1))]
