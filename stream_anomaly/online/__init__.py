"""The streaming detectors."""

from collections.abc import Mapping, Sequence
from typing import Any

from stream_anomaly.errors import InputError, suggest
from stream_anomaly.online.detector import Detector
from stream_anomaly.online.mahalanobis import Mahalanobis
from stream_anomaly.online.robust_z import RobustZ
from stream_anomaly.online.shesd import SHESD
from stream_anomaly.online.single import Verdict

__all__ = [
    "DETECTORS",
    "SHESD",
    "Detector",
    "Mahalanobis",
    "RobustZ",
    "Verdict",
    "make_detector",
    "make_detectors",
]

DETECTORS: dict[str, type[Detector]] = {kind.name: kind for kind in (RobustZ, SHESD, Mahalanobis)}
DEFAULT = RobustZ


def make_detector(given: str | Mapping[str, Any] | Detector) -> Detector:
    """A detector from its name, or from a mapping of `type` and its parameters."""
    if isinstance(given, Detector):
        return given
    parameters = dict(given) if isinstance(given, Mapping) else {"type": given}
    name = str(parameters.pop("type", DEFAULT.name))
    if name not in DETECTORS:
        raise InputError(f"unknown detector {name!r}; {suggest(name, DETECTORS)}")
    return DETECTORS[name].parse(parameters)


def make_detectors(names: Sequence[str], parameters: Mapping[str, Any]) -> list[Detector]:
    """Each takes those of the parameters that it has. One that none of them has is an error."""
    kinds = [type(make_detector(name)) for name in dict.fromkeys(names)]
    unknown = parameters.keys() - {name for kind in kinds for name in kind.model_fields}
    return [
        kind.parse({name: parameters[name] for name in parameters if name in {*kind.model_fields, *unknown}})
        for kind in kinds
    ]
