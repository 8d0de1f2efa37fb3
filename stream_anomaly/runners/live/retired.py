"""Keeps the state of removed and changed monitors for a while, so that a slip in the config can be undone."""

import logging
import time
from pathlib import Path

import numpy as np

from stream_anomaly.config import Config
from stream_anomaly.disk import write_arrays
from stream_anomaly.durations import SECOND, WEEK
from stream_anomaly.engine.engine import Engine
from stream_anomaly.engine.saving import folder_of, folders_in
from stream_anomaly.eventtime.tick import END
from stream_anomaly.pipeline import PipelineState
from stream_anomaly.saved import FORMAT, Lazy, Stored, decode, into, whole, within

log = logging.getLogger(__name__)

_KEPT_FOR = 2 * WEEK / SECOND


def keep(state_folder: Path, config: Config, saved: Stored) -> None:
    """Writes a file for each monitor of the snapshot that the config lacks, and deletes old files."""
    for path in state_folder.glob("retired/*"):
        if path.stat().st_mtime < time.time() - _KEPT_FOR:
            path.unlink()
    engine = within("engine", saved)
    for folder in folders_in(engine) - {folder_of(config, own) for own in config.monitors}:
        try:
            (path := _path(state_folder, folder)).parent.mkdir(exist_ok=True)
            write_arrays(path, within(folder, engine))
            log.warning("a monitor was removed or changed; put back within two weeks, it goes on as it was")
        except OSError as error:
            log.error("the state of a removed or changed monitor could not be kept: %s", error)


def with_returning(state_folder: Path, config: Config, saved: Stored) -> Stored:
    """The snapshot, with the retired monitors that the config has again. Their time away is missing data."""
    feed, known = decode(saved["pipeline"], PipelineState).feed, folders_in(within("engine", saved))
    loaders = Lazy.of(saved).loaders
    for monitor in config.monitors:
        folder = folder_of(config, monitor)
        if folder not in known and (path := _path(state_folder, folder)).exists():
            engine = Engine(config.only([monitor.name]))
            with np.load(path) as file:
                engine.restore(Lazy(into(folder, Lazy.of(file).loaders)))
            engine.resume(max((feed.latest or -END) + 1, feed.watermark))
            loaders |= into(f"engine/{folder}", within(folder, whole(engine.save())).loaders)
            log.info("monitor %s is back, with what it had learnt", monitor.name)
    return Lazy(loaders)


def _path(state_folder: Path, folder: str) -> Path:
    return state_folder / f"retired/{folder}.{FORMAT}.npz"
