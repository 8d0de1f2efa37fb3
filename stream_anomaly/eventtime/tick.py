"""What a source with a clock tells the pipeline, beside its rows."""

import msgspec
import numpy as np

from stream_anomaly.durations import SECOND
from stream_anomaly.points import Ints

END = int(np.iinfo(np.int64).max)
SAMPLED = 21  # times of a batch
_LATEST_ROWS = 1000  # or a tenth of the batch, if that is more


class Sample(msgspec.Struct, array_like=True):
    """The times of a batch from one partition. Spark's shards get other rows, but the same samples."""

    partition: int
    rows: int
    spread: list[int]  # from all over the batch
    latest: list[int]  # quantiles of its last rows

    @classmethod
    def of(cls, partition: int, times: Ints) -> "Sample":
        latest = np.sort(times[-max(_LATEST_ROWS, len(times) // 10) :])
        return cls(partition, len(times), _thinned(times), _thinned(latest))


class Tick(msgspec.Struct, array_like=True):
    """One look at the source. `now` and `checked` are wall-clock times."""

    now: int
    checked: int | None  # when `lag` was true. With None, event time never runs on by the clock
    lag: dict[int, int]  # for each partition, how much is unread
    samples: list[Sample] = []
    away: bool = False  # the source can't be read
    lost: bool = False  # some of it went unread
    interval: int = 5 * SECOND  # between two ticks or checks, at most, while we keep up
    pushed: bool = False  # the source is away whenever we aren't running
    ended: bool = False  # no more will ever come
    sources: list["SourceTick"] = []  # where there are several; the rest is then of those that can be read


class SourceTick(msgspec.Struct, array_like=True):
    number: int
    name: str
    partitions: tuple[int, int]  # the range of their numbers
    tick: Tick
    has_messages: bool  # the step's rows and coverage are this source's
    is_sampled: bool = False  # its rows are readings of series, and no events


def samples_of(times: Ints, partitions: Ints) -> list[Sample]:
    return [Sample.of(own, times[partitions == own]) for own in np.unique(partitions).tolist()]


def after(time: int, samples: list[Sample]) -> list[Sample]:
    """The samples' later times."""
    return [
        Sample(own.partition, own.rows, [at for at in own.spread if at > time], latest)
        for own in samples
        if (latest := [at for at in own.latest if at > time])
    ]


def _thinned(times: Ints) -> list[int]:
    if len(times) > SAMPLED:
        times = times[np.arange(SAMPLED) * (len(times) - 1) // (SAMPLED - 1)]
    return list(times.tolist())
