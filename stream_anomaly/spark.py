"""The engine on Apache Spark: a DataFrame of rows in, a DataFrame of alerts out."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from stream_anomaly.alert import TIMES
from stream_anomaly.frames import ConfigSource, configure
from stream_anomaly.runners.spark.micro_batch import BEYOND_SKEW
from stream_anomaly.runners.spark.session import require_pyspark

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_ALERT = """id string, incident string, status string, kind string, severity string, time string,
started string, monitor string, labels map<string, string>, metric string, detector string, value double,
expected double, lower double, upper double, score double, direction string, message string, reason string,
contributions map<string, double>, row string, ended string,
causes array<struct<labels: map<string, string>, share: double, value: double, expected: double>>,
url string, acknowledged boolean, withheld_by string, annotations map<string, string>"""
_REPORT = "skipped struct<counts: map<string, long>>"


def detect(
    dataframe: "DataFrame", config: ConfigSource = None, *, silence_counts: bool = False, **options: Any
) -> "DataFrame":
    """Takes a streaming or a batch DataFrame: columns as `replay` would read them, or Kafka's messages.

    `config` is a YAML file or its content, and the options override it as in `stream_anomaly.detect`. With
    `silence_counts`, a stream's time runs on with the clock while no rows come at all, so its query is never
    idle. What was skipped is in the observed metrics `stream_anomaly`, and in the executors' logs.
    """
    require_pyspark()
    from pyspark.sql import functions as sql

    from stream_anomaly.runners.spark import query

    frame, job, read = query.prepare(dataframe, configure(config, options))
    for note in job.notes():
        warnings.warn(note, stacklevel=2)
    found = query.findings(frame, replace(job, silence_counts=silence_counts, warns=True), read)
    counts = sql.from_json("report", _REPORT)["skipped"]["counts"]
    beyond = sql.coalesce(sql.try_element_at(counts, sql.lit(BEYOND_SKEW)), sql.lit(0))
    total = sql.aggregate(sql.map_values(counts), sql.lit(0).cast("long"), lambda so_far, more: so_far + more)
    figures = {"beyond_skew": beyond, "skipped": total - beyond}
    observed = found.observe(
        "stream_anomaly",
        *(sql.coalesce(sql.sum(own), sql.lit(0)).alias(name) for name, own in figures.items()),
    )
    alerts = observed.where("alert IS NOT NULL").select(sql.from_json("alert", _ALERT).alias("alert"))
    return alerts.select("alert.*").withColumns({name: sql.to_timestamp(name) for name in TIMES})
