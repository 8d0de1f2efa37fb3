"""A monitor's state as named plain arrays, and how much of it survives a change of config."""

import re
from typing import Any

import msgspec

from stream_anomaly.config import Config, MonitorConfig
from stream_anomaly.engine.alert_builder import Open, digest
from stream_anomaly.engine.detector_state import DetectorState
from stream_anomaly.engine.keys import KeyIndex
from stream_anomaly.engine.monitor import Monitor
from stream_anomaly.engine.slices.monitor import has_dimensions
from stream_anomaly.online import AnyDetector
from stream_anomaly.points import Saved
from stream_anomaly.saved import Stored, by_name, decode, encode, into, within


class Names(msgspec.Struct):
    """What is text rather than numbers."""

    keys: list[tuple[str, ...] | None]
    open: list[Open]
    detector: str
    parameters: dict[str, Any]


def folder_of(config: Config, monitor: MonitorConfig) -> str:
    """A name for all that decides which points a monitor sees. Its state is kept while that stays."""
    text = " ".join([*monitor.key, *monitor.measured, monitor.where or "", config.where or ""])
    for name, expression in reversed(config.derive.items()):
        if _mentions(text, name):
            text += f" {name}={expression}"
    text += "".join(f" {name}={own}" for name, own in sorted(config.queries.items()) if _mentions(text, name))
    shape = (monitor.key, monitor.every, monitor.aggregate, monitor.detector.multivariate)
    return digest(
        monitor.name,
        shape,
        text,
        config.timezone,
        *["counter"] * monitor.counter,
        *["per"] * bool(monitor.per),
    )


def _mentions(text: str, name: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE))


def folders_in(state: Stored) -> set[str]:
    return {name.removesuffix("/names") for name in state if name.count("/") == 1 and name.endswith("/names")}


def would_forget(config: Config, state: Stored) -> int:
    """How many of the state's monitors the config has removed, changed or given another detector."""
    detectors = {folder_of(config, monitor): monitor.detector for monitor in config.monitors}
    return sum(
        folder not in detectors or not _goes_on(detectors[folder], decode(state[f"{folder}/names"], Names))
        for folder in folders_in(state)
    )


def unlearnt(config: Config, state: Stored) -> dict[str, int]:
    """The monitors that the state doesn't know as they are, each with the fewest points worth learning anew.

    One that only has other dimensions would lose what its total has learnt, unless it gets about as many.
    """
    found = {}
    for monitor in config.monitors:
        own = within(folder_of(config, monitor), state)
        if "names" not in own or not _goes_on(monitor.detector, decode(own["names"], Names)):
            found[monitor.name] = 1
        elif monitor.dimensions and not has_dimensions(within("slices", own), monitor.dimensions):
            found[monitor.name] = max(int(0.9 * own["timeline"]["points"].sum()), 1)
    return found


def save(monitor: Monitor, changed_only: bool) -> Saved:
    detector, incidents = monitor.config.detector, list(monitor.alerts.open.values())
    return {
        "names": encode(Names(monitor.series.keys.keys, incidents, detector.name, parameters_of(detector))),
        "timeline": monitor.timeline.series.copy(),
        "incidents": monitor.incidents.series.copy(),
        "counters": monitor.counters.state.copy(),
        "sources": monitor.sources.bits.copy(),
        **{name: own.state.copy() for name, own in monitor.adjustments.items()},
        **into("inhibition", monitor.inhibition.save()),
        **into("buckets", monitor.buckets.save() if monitor.buckets else {}),
        **into("detector", monitor.judge.save(changed_only)),
        **into("slices", monitor.slices.save() if monitor.slices else {}),
    }


def restore(monitor: Monitor, state: Stored) -> list[Open]:
    """A different detector learns afresh; the series and their open incidents go on.

    With other dimensions the slices learn afresh, and their open incidents are returned, to be closed.
    """
    names = decode(state["names"], Names)
    monitor.series.keys = KeyIndex(names.keys)
    slices_go_on = monitor.slices and monitor.slices.restore(within("slices", state))
    monitor.alerts.restore([own for own in names.open if slices_go_on or not own.of_slice])
    monitor.timeline.restore(by_name(state["timeline"], monitor.timeline.series.dtype))
    monitor.incidents.series = by_name(state["incidents"], monitor.incidents.series.dtype)
    if "sources" in state:
        monitor.sources.bits = state["sources"].copy()
    if "counters" in state:
        monitor.counters.state = by_name(state["counters"], monitor.counters.state.dtype)
    for name, own in monitor.adjustments.items():
        own.state = by_name(state[name], own.state.dtype) if name in state else own.state
    monitor.inhibition.restore(within("inhibition", state))
    if monitor.buckets:
        monitor.buckets.restore(dict(within("buckets", state)))
    if _goes_on(monitor.config.detector, names):
        monitor.judge.restore(within("detector", state))
    else:
        monitor.incidents.series["judged"] = 0
    return [own for own in names.open if own.of_slice and not slices_go_on]


def hand_over(old: Monitor, new: Monitor) -> None:
    """Moves the detector's arrays, if they stay of use. A `save` of the old monitor then lacks them."""
    detector = old.config.detector
    goes_on = _goes_on(new.config.detector, Names([], [], detector.name, parameters_of(detector)))
    if goes_on and isinstance(old.judge, DetectorState) and isinstance(new.judge, DetectorState):
        new.judge.swap(old.judge)


def parameters_of(detector: AnyDetector, **which: Any) -> dict[str, Any]:
    """Those that what was learnt depends on, as JSON gives them back."""
    return decode(encode(detector.model_dump(exclude=set(detector.knobs), **which)), dict)


def _goes_on(detector: AnyDetector, saved: Names) -> bool:
    """A parameter that the save doesn't know is taken to have had its default."""
    now, given = parameters_of(detector), parameters_of(detector, exclude_defaults=True)
    known = saved.parameters
    return detector.name == saved.detector and all(
        known[name] == now[name] if name in known else name not in given for name in now
    )
