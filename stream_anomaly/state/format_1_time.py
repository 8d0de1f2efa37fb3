"""Format 1 kept event time in a layout of each runner's own. This makes the pipeline's state of them."""

from typing import Any

import msgspec
import numpy as np

from stream_anomaly.arrays import pack, to_arrow, to_numpy, unpack
from stream_anomaly.config import Config
from stream_anomaly.eventtime.tick import END, Tick, samples_of
from stream_anomaly.parsing.request import WANTED
from stream_anomaly.points import State
from stream_anomaly.saved import Stored, as_array, decode, encode
from stream_anomaly.state.journal import Cursor, Entry, Step

_OldTick = tuple[int, dict[str, Any], dict[int, int], int | None, bool, bool, bytes]
_EXPIRY_STEPS = 400


def upgrade(state: Stored, config: Config) -> State:
    """The arrays beside the engine's."""
    old, marks = decode(state["marks"], dict) if "marks" in state else {}, dict[str, Any]()
    new = {"config": state["config"]} if "config" in state else {}
    if "gate/marks" in state:
        latest, widest, started = state["gate/marks"].tolist()
        marks["guard"] = {"latest": latest if started else None, "widest_gap": widest}
        marks["feed"] = {"latest": marks["guard"]["latest"]}
    if "layout" in old:
        marks, new["layout"] = marks | _of_spark(old, marks["feed"]), encode(old["layout"])
    elif old:
        marks, new["cursor"] = _of_a_folder(old, state), encode(Cursor(old["position"]))
    for name, was in (("waiting", "waiting"), ("held", "gate/held")):
        rows = state[was].tobytes() if was in state else b""
        new[name] = as_array(rows if "layout" in old else _with_wanted(rows, config))
    return new | {"pipeline": encode(marks)}


def entry(data: bytes, config: Config) -> Entry:
    steps, cursor = [], None
    for tick, packed in msgspec.msgpack.decode(data, type=list[tuple[_OldTick, bytes]]):
        now, position, lag, checked, away, lost, partitions = tick
        rows, cursor = unpack(packed), Cursor(position)
        samples = samples_of(to_numpy(rows["time"]), np.frombuffer(partitions, np.int32)) if rows else []
        steps.append(Step(Tick(now, checked, lag, samples, away, lost), [], _with_wanted(packed, config)))
    return Entry(steps, cursor)


def _of_a_folder(old: dict[str, Any], state: Stored) -> dict[str, Any]:
    lanes, gaps = old["lanes"], old["gaps"]
    clock = lanes["checked"] or 0
    partitions = {
        number: _partition(lane, clock - lanes["watched"] + lane["heard"]) | {"has_lag": lane["behind"]}
        for number, lane in lanes["lanes"].items()
    }
    timelines = (state[name] for name in state if name.endswith("/timeline"))
    longest_step = max((int(own["expiry"].max(initial=0)) for own in timelines), default=0) // _EXPIRY_STEPS
    return {
        "replayed": old["replayed"],
        "guard": {"latest": old["fed"], "widest_gap": longest_step},
        "source": _source(partitions, lanes["checked"], old["caught_up"] and not gaps["unlinked"]),
        "feed": {
            "watermark": -END if old["watermark"] is None else old["watermark"],
            "latest": old["fed"],
            "gaps": {
                "unreliable": [(-END, gaps["doubtful"])],
                "interrupted": gaps["unlinked"],
                "spacing": gaps["pace"],
                "away_since": gaps["blind_since"],
                "reconnecting": gaps["settling"],
            },
        },
        "backfill": _backfill(old["history"], old["caught_up"]),
    }


def _of_spark(old: dict[str, Any], feed: dict[str, Any]) -> dict[str, Any]:
    heard, lanes = old["now"] - old["silence"], old["lanes"]["lanes"]
    partitions = {number: _partition(lane, heard) | {"has_lag": False} for number, lane in lanes.items()}
    interrupted = old["present"] is not None
    return {
        "feed": feed | {"watermark": old["watermark"], "gaps": {"interrupted": interrupted}},
        "source": _source(partitions, old["now"], old["history"] is None and not interrupted),
        "backfill": _backfill(old["history"], interrupted),
    }


def _partition(lane: dict[str, Any], heard: int) -> dict[str, Any]:
    return {
        "arrival": heard,
        "recent": lane["recent"],
        "frontier": lane["front"] and min(lane["front"], heard),
    }


def _source(partitions: dict[str, Any], clock: int | None, live: bool) -> dict[str, Any]:
    delays = [own["arrival"] - own["frontier"] for own in partitions.values() if own["frontier"] is not None]
    delay = {"delay": min(delays), "has_been_live": live} if delays else {}
    return {"partitions": partitions, "now": clock, "checked": clock} | delay


def _backfill(history: int | None, read: bool) -> dict[str, Any]:
    return {"over": True} if history is None else {"end": history, "read": read}


def _with_wanted(packed: bytes, config: Config) -> bytes:
    """Rows that the config's `where` refused were dropped at once."""
    if not config.where or (rows := unpack(packed)) is None:
        return packed
    return pack(rows.append_column(WANTED, to_arrow(np.ones(len(rows), np.bool_))))
