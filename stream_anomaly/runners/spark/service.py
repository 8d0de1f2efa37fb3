"""`run --engine spark`: Spark keeps the shards' state, and the driver the outbox."""

import logging
import threading
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
from pyspark.sql import SparkSession
from pyspark.sql.streaming import DataStreamWriter, StreamingQuery

from stream_anomaly.alerting.delivery import Delivery
from stream_anomaly.config import Config, SparkConfig
from stream_anomaly.console.api import Call, Route
from stream_anomaly.console.views import Views
from stream_anomaly.errors import InputError
from stream_anomaly.runners import wiring
from stream_anomaly.runners.live.metrics import exposition
from stream_anomaly.runners.live.watchdog import Watchdog
from stream_anomaly.runners.spark import query
from stream_anomaly.runners.spark.driver import Driver
from stream_anomaly.runners.spark.job import Job, Layout, layout_error
from stream_anomaly.runners.spark.session import reader_options, session
from stream_anomaly.runners.spark.sources import Folder, Topic, for_spark
from stream_anomaly.saved import decode, encode
from stream_anomaly.state.folder import StateFolder

log = logging.getLogger(__name__)


def _refuse_action(_: Call) -> None:
    raise InputError(
        "--engine spark takes no actions: no ack, silence or expected; the config has `silences`"
    )


_NO_ACTIONS = [
    Route(method, path, _refuse_action)
    for method in ("GET", "POST", "DELETE")
    for path in ("/incidents/{_}/ack", "/incidents/{_}/expected", "/silences{_:path}", "/actions{_:path}")
]


class Setup(msgspec.Struct):
    """What the state was made with."""

    layout: Layout
    source: str
    checkpoint: str | None
    after_backlog: bool


def run(
    content: Mapping[str, Any],
    master: str | None,
    stopping: threading.Event,
    reloading: threading.Event | None = None,
) -> None:
    config = Config.parse(content)
    if config.history:
        raise InputError("history: --engine spark learns only from its source; leave this out")
    settings, sinks = wiring.spark_settings(config), wiring.make_sinks(config)
    source = for_spark(wiring.make_source(config, "Spark"), Job.of(config), reader_options(settings))
    path = wiring.state_folder(config)
    for note in source.job.notes():
        log.warning("%s", note)
    with closing(StateFolder(path, stopping, spark=True)) as folder, wiring.open_console(config) as console:
        earlier = _earlier_setup(folder, source, settings.checkpoint)
        delivery = Delivery(config, sinks, folder)
        watchdog = Watchdog(delivery, source.name)
        with delivery.running(stopping, console.link):
            try:
                with session(master, settings) as spark:
                    writer, driver = _plan(spark, settings, source, earlier, folder, delivery, watchdog)
                    views = Views(partial(driver.standing, config, source.name), console.link)
                    routes = views.routes() + _NO_ACTIONS
                    with console.serving(exposition(driver.metrics), driver.trouble, routes):
                        running = writer.start()
                        log.info("reading %s on Spark in %d shards", source.name, settings.shards)
                        _await_stop(running, delivery, stopping, reloading)
                        with driver.busy:  # a batch that is under way ends first
                            pass
                        running.stop()
            except OSError as error:
                if not stopping.is_set():  # the signal may have reached Spark too
                    watchdog.failed(cause := source.without_secrets(str(error)))
                    raise OSError(cause) from None
    log.info("saved and stopped")


def _await_stop(
    running: StreamingQuery, delivery: Delivery, stopping: threading.Event, reloading: threading.Event | None
) -> None:
    while not (stopping.is_set() or running.awaitTermination(1)):
        delivery.check()
        if reloading and reloading.is_set():
            reloading.clear()
            log.error("the config was not reloaded: --engine spark needs a restart for that")


def _plan(
    spark: SparkSession,
    settings: SparkConfig,
    source: Topic | Folder,
    earlier: Setup | None,
    folder: StateFolder,
    delivery: Delivery,
    watchdog: Watchdog,
) -> tuple[DataStreamWriter, Driver]:
    local = spark.sparkContext.master.startswith("local")
    if not (local or settings.checkpoint):
        raise InputError("on a cluster, spark.checkpoint must name a folder that all machines share")
    # The checkpoint fixes the number of tasks that hold the shards. Of Spark's usual 200, most would idle.
    if (tasks := "spark.sql.shuffle.partitions") not in settings.options:
        spark.conf.set(
            tasks, min(settings.shards, spark.sparkContext.defaultParallelism) if local else settings.shards
        )
    checkpoint = settings.checkpoint or f"file://{folder.path.absolute()}/spark"
    frame, read = source.stream(spark, checkpoint)
    after_backlog = earlier.after_backlog if earlier else source.has_backlog(spark)
    job = replace(source.job, silence_counts=True, escalates=True, after_backlog=after_backlog)
    setup = Setup(job.layout, source.name, settings.checkpoint, after_backlog)
    driver = Driver(job, {"spark": encode(setup)}, folder, delivery, watchdog)
    writer = query.findings(frame, job, read).writeStream.foreachBatch(driver.take)
    writer = writer.option("checkpointLocation", checkpoint)
    return writer.trigger(processingTime=f"{job.trigger // 1_000_000} milliseconds"), driver


def _earlier_setup(folder: StateFolder, source: Topic | Folder, checkpoint: str | None) -> Setup | None:
    if not folder.arrays:
        return None
    earlier = decode(folder.arrays["spark"], Setup)
    source.job.refuse_change(earlier.layout)
    if earlier.checkpoint != checkpoint:
        raise layout_error(f"spark.checkpoint has changed from {earlier.checkpoint or 'the state folder'}")
    if earlier.source != source.name:
        raise InputError(
            f"Spark's checkpoint holds positions in {earlier.source}, not in {source.name}; "
            "put it back, or start afresh with a new state folder and checkpoint"
        )
    return earlier
