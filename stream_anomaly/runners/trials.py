"""Replays the same history at several settings, so that a user can choose one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stream_anomaly.config import Config, MonitorConfig
from stream_anomaly.durations import WEEK
from stream_anomaly.online import AnyDetector
from stream_anomaly.runners.files import Input
from stream_anomaly.runners.replay import replay

Figures = dict[str, float | None]  # None where there is nothing to divide by

_FACTORS = {"threshold": (0.5, 0.7, 1, 1.4, 2), "sensitivity": (0.25, 0.5, 1, 2, 4)}


class Trial(NamedTuple):
    monitor: MonitorConfig
    figures: Figures
    notes: list[str]


def setting_of(detector: AnyDetector) -> dict[str, float]:
    """Its threshold or sensitivity, by name. A snapshot has none of its own."""
    return {name: value for name, value in detector if name in _FACTORS and isinstance(value, float)}


def with_detectors(config: Config, detectors: Sequence[AnyDetector]) -> Config:
    pairs = zip(config.monitors, detectors, strict=True)
    monitors = tuple(monitor.model_copy(update={"detector": detector}) for monitor, detector in pairs)
    return config.model_copy(update={"monitors": monitors})


def sweep(config: Config) -> list[Config]:
    """The config at five settings, its own in the middle."""
    detectors = [monitor.detector for monitor in config.monitors]
    if not any(map(setting_of, detectors)):
        return [config]
    return [with_detectors(config, [_scaled(own, step) for own in detectors]) for step in range(5)]


def count_incidents(source: Input, configs: Sequence[Config]) -> Iterator[Trial]:
    """Without labels, what there is to go by is how often each monitor would have fired."""
    source.for_several_passes()
    for config in configs:
        replayed = replay(source, config)
        worst = {alert.incident: alert for alert in (*replayed.alerts, *replayed.engine.firing())}
        for monitor in config.monitors:
            own = [alert for alert in worst.values() if alert.monitor == monitor.name]
            figures: Figures = {
                "incidents": len(own),
                "critical": sum(alert.severity == "critical" for alert in own),
                "incidents_per_week": len(own) * WEEK / replayed.span if replayed.span else None,
            }
            yield Trial(monitor, figures, replayed.notes)


def _scaled(detector: AnyDetector, step: int) -> AnyDetector:
    update = {name: value * _FACTORS[name][step] for name, value in setting_of(detector).items()}
    return detector.model_copy(update=update)
