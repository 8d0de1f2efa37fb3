"""From format 1 to format 2."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import combinations
from typing import Any

from numpy.lib.recfunctions import drop_fields, rename_fields
from numpy.typing import NDArray

from stream_anomaly.config import Config
from stream_anomaly.engine.alert_builder import digest
from stream_anomaly.engine.buckets import MARKS
from stream_anomaly.engine.incidents import DOWN, INCIDENT, UP, ZERO
from stream_anomaly.engine.saving import folder_of, folders_in, parameters_of
from stream_anomaly.engine.timeline import TIMELINE
from stream_anomaly.online import AnyDetector, Snapshot
from stream_anomaly.online.step import BALLOT
from stream_anomaly.points import State
from stream_anomaly.saved import Lazy, Stored, by_name, decode, encode, into, within
from stream_anomaly.state import format_1_detectors, format_1_time

_BESIDE_THE_DETECTOR = ("names", "timeline", "incidents", "lag", "buckets")
_RENAMED_FIELDS: dict[str, dict[str, str]] = {
    "timeline": {"patience": "timeout"},
    "incidents": {"odd": "anomalous", "departure": "residuals"},
}


def upgrade(state: Stored, config: Config) -> Lazy:
    new = Lazy.of(format_1_time.upgrade(state, config))
    detectors = {folder_of(config, monitor): monitor.detector for monitor in config.monitors}
    for folder in folders_in(engine := within("engine", state)):
        new.loaders |= into(f"engine/{folder}", _monitor(within(folder, engine), detectors.get(folder)))
    return new


def _monitor(old: Lazy, detector: AnyDetector | None) -> dict[str, Any]:
    names: dict[str, Any] = decode(old["names"], dict) | {"detector": "", "parameters": {}}
    new = into("inhibition", within("lag", old).loaders) | into("buckets", within("buckets", old).loaders)
    for name, fields in _RENAMED_FIELDS.items():
        new[name] = partial(rename_fields, old[name], fields)
    new["timeline"] = partial(_timeline, new["timeline"])
    if "buckets/marks" in new:
        new["buckets/marks"] = partial(
            format_1_detectors.named, old["buckets/marks"][None], "open whole", MARKS
        )
    new["incidents"] = partial(_incidents, new["incidents"], old["timeline"], names["open"])
    if detector and (learnt := _learnt_by(detector, old)):
        new |= into(
            "detector", learnt.loaders if isinstance(detector, Snapshot) else _blocks(learnt, detector)
        )
    has_no_detector_state = all(name.partition("/")[0] in _BESIDE_THE_DETECTOR for name in old)
    if detector and (learnt or has_no_detector_state):
        names |= {"detector": detector.name, "parameters": parameters_of(detector)}
    return new | {"names": partial(encode, names)}


def _timeline(load: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    old = load()
    new = by_name(drop_fields(old, "ballot"), TIMELINE)
    new["ballot"] = format_1_detectors.named(old["ballot"], "candidate votes step", BALLOT)
    return new


def _incidents(load: Callable[[], NDArray[Any]], timeline: NDArray[Any], firing: list[Any]) -> NDArray[Any]:
    """An open incident's side follows from its alert, and its first calm point from the series' step."""
    new = by_name(load(), INCIDENT)
    for number, alert in ((one["series"], one["alert"]) for one in firing):
        if alert["kind"] == "anomaly":
            own, (*_, step) = new[number], timeline["ballot"][number]
            side = UP if alert["direction"] == "up" else ZERO if alert["value"] == 0 else DOWN
            own["side"] = own["fired_sides"] = side
            own["lower"], own["upper"] = alert["lower"], alert["upper"]
            own["ended"] = max(timeline["last"][number] - (own["calm"] - 1) * step, own["started"])
    return new


def _learnt_by(detector: AnyDetector, old: Stored) -> Lazy | None:
    """Its folder was named by a hash of its parameters. Any of those at their default may be newer."""
    folders = {name.partition("/")[0] for name in old}
    parameters = detector.model_dump(exclude=set(detector.knobs))
    defaults = parameters.keys() - parameters_of(detector, exclude_defaults=True).keys()
    for newer in (some for count in range(4) for some in combinations(defaults, count)):
        known = {name: value for name, value in parameters.items() if name not in newer}
        if (folder := f"{detector.name}-{digest(known)}") in folders:
            return within(folder, old)
    return None


def _blocks(old: Lazy, detector: AnyDetector) -> dict[str, Any]:
    """Blocks were numbered, and each had room for 4 MB or 1,024 series. Now their first series names them."""
    numbers = sorted({int(name.partition("/")[0]) for name in old})
    sample = dict(within(str(numbers[0]), old))
    rows = min(max(4_000_000 // sum(array[:1].nbytes for array in sample.values()), 1), 1024)
    convert, names = format_1_detectors.CONVERTERS.get(detector.name, dict), list(sample)

    @lru_cache(1)
    def block(number: int) -> State:
        return convert({name: old[f"{number}/{name}"] for name in names})

    def load(number: int, name: str) -> Any:
        return block(number)[name]

    converted = list(block(numbers[0]))
    return {
        f"{number * rows}/{name}": partial(load, number, name) for number in numbers for name in converted
    }
