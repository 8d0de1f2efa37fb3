"""Finds a series' regular step, by a running majority vote among its gaps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.durations import DAY, HOUR, MINUTE, SECOND
from stream_anomaly.jit import kernel
from stream_anomaly.points import Ints

BALLOT = np.dtype([("candidate", np.int64), ("votes", np.int64), ("step", np.int64)])

_JITTER = 0.2
_ELECTED = 8  # votes; the gaps of random events almost never agree this often
_MOST_VOTES = 64  # so that a new step takes over within this many points
_ROUND_STEPS = np.array(
    [n * unit for unit in (SECOND, MINUTE) for n in (1, 2, 3, 5, 10, 15, 20, 30)]
    + [n * HOUR for n in (1, 2, 3, 4, 6, 8, 12)]
    + [DAY, 7 * DAY]
)


@kernel
def vote(ballot: Any, gap: int) -> int:
    """Counts one gap. Returns the step, or 0 where the series is irregular so far."""
    if gap > 0 and abs(gap - ballot["candidate"]) <= _JITTER * ballot["candidate"]:
        ballot["votes"] = min(ballot["votes"] + 1, _MOST_VOTES)
        if ballot["votes"] >= _ELECTED:
            ballot["step"] = ballot["candidate"]
    elif ballot["votes"] > 1:
        ballot["votes"] -= 1
    else:
        ballot["candidate"], ballot["votes"], ballot["step"] = round_step(gap), 1, 0
    return int(ballot["step"])


@kernel
def round_step(gap: int) -> int:
    """A scrape every minute comes after 59.7 s or 60.2 s; the step is still a minute."""
    for step in _ROUND_STEPS:
        if abs(gap - step) <= _JITTER / 2 * step:
            return int(step)
    return gap


@kernel
def steps_of(ballots: NDArray[Any], gaps: Ints) -> Ints:
    steps = np.empty_like(gaps)
    for i in range(len(gaps)):
        steps[i] = vote(ballots[0], gaps[i])
    return steps
