"""`stream-anomaly run`"""

import gc
import signal
import threading
from functools import partial

from stream_anomaly.cli import options
from stream_anomaly.cli.log import logging_to_terminal


def run(
    config: options.ServiceConfig,
    engine: options.Engine = "local",
    master: options.Master = None,
) -> None:
    """Watch the config's sources, and deliver alerts, until stopped. SIGHUP reloads the config."""
    stopping, reloading = stopped_by(signal.SIGTERM, signal.SIGINT), threading.Event()
    signal.signal(signal.SIGHUP, lambda *_: threading.Thread(target=reloading.set).start())

    from stream_anomaly.config_file import read_config
    from stream_anomaly.runners.live import service
    from stream_anomaly.runners.live.reloading import Reloads

    gc.set_threshold(100_000)  # each batch makes many small objects, and none of them a cycle
    with logging_to_terminal():
        if options.on_spark(engine, master):
            from stream_anomaly.runners.spark import service as spark_service

            spark_service.run(read_config(config), master, stopping, reloading)
        else:
            service.run(read_config(config), stopping, Reloads(reloading, partial(read_config, config)))


def stopped_by(*signals: int) -> threading.Event:
    stopping = threading.Event()

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once, which is safe too
        threading.Thread(target=stopping.set).start()  # a handler must take no lock that its thread may hold

    for number in signals:
        signal.signal(number, stop)
    return stopping
