"""What is kept of one series' episodes."""

import msgspec

from stream_anomaly.engine.slices.recurrence import Occurrence


class Member(msgspec.Struct):
    """One slice of an episode."""

    codes: list[int]
    factor: float  # on its odds, at its most extreme
    observed: float = 0  # smoothed, like the next
    expected: float = 0  # had it moved with the rest


class Episode(msgspec.Struct):
    """Slices that have left their baselines together. It is an incident once it has been announced."""

    members: list[Member]
    rises: bool
    started: int
    silent: bool  # it raises no alert of its own
    incident: str | None = None
    recurs: bool = False  # so far it is as on other days
    buckets: int = 0
    recovery: float = 0  # a CUSUM of the evidence that it is over
    calm: int = 0  # buckets since that was 0
    ended: int = 0
    rest: float = 0  # smoothed, like the next
    rest_usual: float = 0


class EpisodeState(msgspec.Struct):
    episodes: list[Episode] = []
    past: list[Occurrence] = []
    last: Episode | None = None  # the incident that ended last
    total_rises: bool = False  # of the total's own incident, like the next two
    total_started: int = 0
    total_until: int = -(2**62)
