"""The streaming detectors."""

from collections.abc import Mapping, Sequence
from typing import Any

from stream_anomaly.errors import InputError, suggest
from stream_anomaly.online.auto import Auto
from stream_anomaly.online.detector import AnyDetector, Detector
from stream_anomaly.online.mahalanobis import Mahalanobis
from stream_anomaly.online.novelty import Novelty
from stream_anomaly.online.river import River
from stream_anomaly.online.robust_z import RobustZ
from stream_anomaly.online.shesd import SHESD
from stream_anomaly.online.single import Verdict
from stream_anomaly.online.snapshot import Snapshot
from stream_anomaly.plugins import is_plugin, load_plugin

__all__ = [
    "DETECTORS",
    "SHESD",
    "AnyDetector",
    "Auto",
    "Detector",
    "Mahalanobis",
    "Novelty",
    "River",
    "RobustZ",
    "Snapshot",
    "Verdict",
    "make_detector",
    "make_detectors",
]

DETECTORS: dict[str, type[AnyDetector]] = {
    kind.name: kind for kind in (Auto, Novelty, RobustZ, SHESD, Mahalanobis, River, Snapshot)
}
DEFAULT = Auto


def make_detector(given: str | Mapping[str, Any] | AnyDetector) -> AnyDetector:
    """A detector from its name, or from a mapping of `type` and its parameters."""
    if isinstance(given, AnyDetector):
        return given
    parameters = dict(given) if isinstance(given, Mapping) else {"type": given}
    name = str(parameters.pop("type", DEFAULT.name))
    if is_plugin(name):
        own: Detector = load_plugin(name, Detector).parse(parameters)
        return own
    if name not in DETECTORS:
        raise InputError(f"unknown detector {name!r}; {suggest(name, DETECTORS)}")
    return DETECTORS[name].parse(parameters)


def make_detectors(names: Sequence[str], parameters: Mapping[str, Any]) -> list[AnyDetector]:
    """Each takes those of the parameters that it has. One that none of them has is an error."""
    kinds = [type(make_detector(name)) for name in dict.fromkeys(names)]
    unknown = parameters.keys() - {name for kind in kinds for name in kind.model_fields}
    return [
        kind.parse({name: parameters[name] for name in parameters if name in {*kind.model_fields, *unknown}})
        for kind in kinds
    ]
