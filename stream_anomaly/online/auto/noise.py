"""How large a series' surprises are as a rule, which is the unit that every view is measured in."""

import numpy as np

from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.outage import PROOF, RARE
from stream_anomaly.online.auto.records import Record, layout

_BRIEF, _RECENT, _SPIKY = 24, 60, 4000  # points to average over
_RECENT_SHARE = 0.4
_CLIP = 4.0  # times the usual surprise: the most that one point counts for
_SPIKE_CLIP = 300.0
_SPIKE_SHARE = 0.04
_STILL = 0.9  # the share of repeats from which spikes are all the noise that there is
_WHOLE = 0.5  # the least noise of whole numbers
_COUNTED = 5  # points of one departure, so that a long one doesn't excuse the next
_STUCK = 0.002  # of the level: the least noise of a series that mostly repeats its last value
_ROUNDING, _SMALLEST = 1e-12, 1e-9

NOISE = layout(
    fractional=int,
    off=int,  # points in a row that differ from the level
    were_off=int,
    previous=float,
    surprise=float,  # the last one
    repeats=float,  # the share of points that equal the one before
    brief=float,  # mean surprises, over more and more points
    recent=float,
    lasting=float,
    spiky=float,  # all but unclipped, which gives a scale to series that are flat between spikes
    floor=float,
    unit=float,
    unit_now=float,  # follows busy and quiet hours
)


@kernel
def gauge(noise: Record, value: float, level: float, points: int) -> None:
    noise.fractional |= value != np.floor(value)
    counts = not (noise.fractional or _has_flipped(noise, value != level, points))
    least = abs(level) * (_STUCK if noise.repeats > 0.5 else _ROUNDING)
    noise.floor = max(_SPIKE_SHARE * noise.spiky, least, _WHOLE if counts else 0.0) or _SMALLEST
    noise.unit = max(noise.lasting, noise.floor)
    noise.unit_now = max(_RECENT_SHARE * noise.recent + (1 - _RECENT_SHARE) * noise.lasting, noise.floor)


@inline
def _has_flipped(noise: Record, differs: bool, points: int) -> bool:
    """Whether a steady series has been off for too long to be a small count that is off by chance.

    That tells a flag such as `up`, or an error rate of exactly 1, from a stray event.
    """
    noise.were_off += 0 if differs else min(noise.off, _COUNTED)
    noise.off = noise.off + 1 if differs else 0
    chance = (noise.were_off + 1) / (points + 2)
    return bool(chance < RARE and -np.log(chance) * noise.off > PROOF)


@inline
def unrest(noise: Record) -> float:
    """The logarithm of how much noisier than usual the last points were."""
    return float(np.log(max(noise.brief, noise.floor, noise.unit / 20) / noise.unit))


@kernel
def listen(noise: Record, value: float, surprise: float, pace: Record, wild: bool, in_incident: bool) -> None:
    points, size = pace.points, abs(surprise)
    noise.repeats += ((value == noise.previous) - noise.repeats) / min(points + 1, _RECENT)
    noise.previous = value
    if points == 0:
        return
    spike = min(size, _SPIKE_CLIP * noise.unit) if noise.spiky and noise.repeats < _STILL else size
    noise.spiky += (spike - noise.spiky) / min(points, _SPIKY)
    size = min(size, _CLIP * noise.unit) if points > _BRIEF else size
    # To stay far off is no unrest, but to swing about is.
    swing = min(size, max(abs(surprise - noise.surprise) / 2, noise.unit)) if wild else size
    noise.brief += (swing - noise.brief) / min(points, _BRIEF)
    noise.surprise = surprise
    if not wild:
        noise.recent += (size - noise.recent) / min(points, _RECENT)
    if not in_incident:
        noise.lasting += (size - noise.lasting) / min((points + 3) / 4, 4 * pace.memory)


@inline
def get_used(noise: Record, old_level: float, new_level: float, restless: bool) -> None:
    """Takes the noise of a lasting incident as usual. Noise may well have grown with the level."""
    growth = min(max(new_level / old_level, 1.0), _CLIP) if old_level > 0 else 1.0
    noise.lasting = noise.recent = noise.brief = noise.brief if restless else noise.lasting * growth
