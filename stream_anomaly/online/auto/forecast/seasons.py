"""The day and the week. Each midnight, the new day's shape is worked out from earlier days and weeks."""

import numpy as np

from stream_anomaly.durations import DAY
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.forecast.history import (
    FIRST_SLOTS,
    MOST_SLOTS_A_DAY,
    SLOTS,
    decode,
    encode,
    slot_at,
)
from stream_anomaly.online.auto.forecast.noise import variance
from stream_anomaly.online.auto.series import clip, is_daily
from stream_anomaly.online.records import Record, layout
from stream_anomaly.points import Floats

_DAYS, _WEEKS = 7, 5  # that a shape is the mean of, if the ring has them
_LEVELS = 7 * _WEEKS + 1
_SATURDAY, _SUNDAY = 5, 6
_MOST_GROWTH = 4.0  # since an earlier week; more comes of a level near 0
_NOTABLE = 3.0  # sigmas from which a residual is kept as a peak
_PROFILE = (np.float32, MOST_SLOTS_A_DAY)

SEASONS = layout(
    slots_a_day=int,
    first_day=int,  # since 1970, on the local clock
    origin=int,  # the first point's slot, with which the ring starts
    day=int,  # since the first day, like the next
    trusted_from=int,  # the slot before which the series had another level
    slot=int,  # of the day
    phase=float,  # from -0.5 at the slot's start to 0.5 at its end; 0 where a slot is one point
    filled=float,  # the weight in this slot
    mean=float,  # of `daily`
    found=(float, _DAYS + 1),  # room to sort in
    rows=(np.int32, 2 * _DAYS + _WEEKS + 1),  # where today, the last 14 days and the last weeks start; or -1
    levels=(np.float32, _LEVELS),  # `mean` on earlier days
    daily=_PROFILE,  # NaN where unknown, like the next
    shape=_PROFILE,  # today's: `daily`, and what this weekday adds
    routine=(float, 2),  # sigmas that residuals reach about now as a rule, upwards and downwards
    ever=(float, 2),  # and that they have reached on any of the last days
    slots=FIRST_SLOTS,
)


@kernel
def enter(seasons: Record, history: Record, series: Record, local: int) -> bool:
    """Moves to a point's slot. Returns whether a day has begun, and so needs a `plan`."""
    slots = 1 if is_daily(series) else min(DAY // series.step, MOST_SLOTS_A_DAY) if series.step else 24
    date, clock = divmod(local + min(series.step, DAY) // 8, DAY)  # an early point keeps its slot
    slot, rest = divmod(clock * slots, DAY)
    seasons.phase = rest / DAY - 0.5 if 2 * series.interval * slots <= DAY else 0.0
    if slots != seasons.slots_a_day:
        seasons.slots_a_day, seasons.first_day, seasons.day, seasons.trusted_from = slots, date, -1, 0
        seasons.origin = slot
        for i in range(slots):
            seasons.daily[i] = np.nan
    begins = date - seasons.first_day > seasons.day
    if begins:
        _begin_day(seasons, history, date)
    if begins or slot != seasons.slot:
        seasons.slot, seasons.filled = slot, 0.0
        _recall_peaks(seasons, history)
    return bool(begins)


@kernel
def _begin_day(seasons: Record, history: Record, date: int) -> None:
    slots, days = seasons.slots_a_day, SLOTS // seasons.slots_a_day
    # Whole weeks of a silence are left out, so that the rhythm is still known after it.
    seasons.first_day += (date - seasons.first_day - seasons.day - 1) // 7 * 7
    while seasons.day < date - seasons.first_day:
        seasons.day += 1
        seasons.levels[seasons.day % _LEVELS] = np.nan
        start = seasons.day % days * slots
        for index in range(start, start + slots):
            slot = slot_at(seasons, history, index)
            if slot.filled or slot.peaks[0] or slot.peaks[1]:  # a write would take up memory
                slot.filled, slot.peaks[0], slot.peaks[1] = False, 0, 0
    for i in range(len(seasons.rows)):
        back = i if i <= 2 * _DAYS else 7 * (i - 2 * _DAYS)
        seasons.rows[i] = (seasons.day - back) % days * slots if back <= min(seasons.day, days - 1) else -1


@inline
def usual(seasons: Record) -> tuple[float, float, float]:
    """The shape at this moment, or NaN; its least about now; and how sharply it bends within the slot."""
    slot, now = seasons.slot, float(seasons.shape[seasons.slot])
    if not seasons.phase:
        return now, now, 0.0
    before, after = (
        float(seasons.shape[max(slot - 1, 0)]),
        float(seasons.shape[min(slot + 1, seasons.slots_a_day - 1)]),
    )
    before, after = before if before == before else now, after if after == after else now
    if slot == 0:
        before = 2 * now - after
    elif slot == seasons.slots_a_day - 1:
        after = 2 * now - before
    value = now + abs(seasons.phase) * ((after if seasons.phase > 0 else before) - now)
    return value, min(now, before, after), abs(before - 2 * now + after) + 0.1 * abs(after - before)


@inline
def unconfirmed(seasons: Record) -> float:
    """The daily shape less a weekday's that rests on two weeks alone, which may both have had incidents."""
    if (
        not 14 <= seasons.day < 21
        or (seasons.first_day + seasons.day + 3) % 7 >= _SATURDAY
        or seasons.slots_a_day == 1
    ):
        return 0.0
    largest, reach = 0.0, int(seasons.phase != 0)
    for slot in range(max(seasons.slot - reach, 0), min(seasons.slot + reach + 1, seasons.slots_a_day)):
        difference = float(seasons.daily[slot] - seasons.shape[slot])
        if abs(difference) > max(0.25 * abs(seasons.daily[slot]), abs(largest)):
            largest = difference
    return largest


@inline
def position(seasons: Record) -> int:
    return int(seasons.day * seasons.slots_a_day + seasons.slot)


@kernel
def record(seasons: Record, history: Record, value: float, weight: float, sigmas: float) -> None:
    today = seasons.rows[0]
    slot = slot_at(seasons, history, today + seasons.slot)
    seasons.filled += weight
    slot.mean = (
        slot.mean + (value - slot.mean) * weight / seasons.filled if seasons.filled > weight else value
    )
    slot.filled = True
    if abs(sigmas) > _NOTABLE:
        code, side, reach = encode(abs(sigmas)), int(sigmas < 0), int(seasons.phase != 0)
        for near in range(max(seasons.slot - reach, 0), min(seasons.slot + reach + 1, seasons.slots_a_day)):
            peaks = slot_at(seasons, history, today + near).peaks
            peaks[side] = max(peaks[side], code)


@inline
def forget(seasons: Record, history: Record, days_ago: int) -> None:
    """This slot on that day."""
    if seasons.rows[days_ago] >= 0:
        slot_at(seasons, history, seasons.rows[days_ago] + seasons.slot).filled = False


@kernel
def _recall_peaks(seasons: Record, history: Record) -> None:
    """Routine is what came on 3 days of the last 7 (2 of the first 4), or in each of the last 2 weeks."""
    seasons.routine[0] = seasons.routine[1] = seasons.ever[0] = seasons.ever[1] = 1.0
    seen = 0
    for back in range(1, min(seasons.day, _DAYS) + 1):
        peaks = slot_at(seasons, history, seasons.rows[back] + seasons.slot).peaks
        seen |= peaks[0] | peaks[1]
    for side in range(2 if seen else 0):
        first = second = third = 0
        for back in range(1, min(seasons.day, _DAYS) + 1):
            code = int(slot_at(seasons, history, seasons.rows[back] + seasons.slot).peaks[side])
            first, second, third = (
                max(first, code),
                max(second, min(first, code)),
                max(third, min(second, code)),
            )
        weekly = 255 * (first > 0)
        for week in range(1, 4 if weekly else 0):
            row = seasons.rows[2 * _DAYS + week]
            weekly = min(
                weekly, int(slot_at(seasons, history, row + seasons.slot).peaks[side]) if row >= 0 else 0
            )
        daily = 0 if seasons.slots_a_day == 1 else third if seasons.day > 4 else second
        seasons.routine[side], seasons.ever[side] = decode(max(daily, weekly)), decode(first)


@kernel
def plan(seasons: Record, history: Record, series: Record, noise: Record, level: float, frozen: bool) -> None:
    """Works out today's shape. While `frozen`, the last days don't count."""
    slots = seasons.slots_a_day
    per_slot = max(DAY / (series.interval * slots), 1.0)
    total = known = 0.0
    weekly, spread = np.empty(slots), np.empty(slots)  # the second is a slot's variance from day to day
    for slot in range(slots):
        count = _gather_days(seasons, history, slot)
        if count:
            least = variance(noise, series, seasons.found[count // 2], series.mean_weight, -1) / per_slot
            mean, spread[slot] = _robust_mean(seasons.found, count, level, least)
            if not frozen or np.isnan(seasons.daily[slot]):
                seasons.daily[slot] = mean
            else:
                spread[slot] = least
        else:
            spread[slot] = 0.0
        if seasons.daily[slot] == seasons.daily[slot]:
            total, known = total + seasons.daily[slot], known + 1
    seasons.mean = total / max(known, 1)
    seasons.levels[seasons.day % _LEVELS] = seasons.mean if seasons.day >= 3 and known == slots else np.nan
    for day in range(3 if seasons.day == 3 else 0):
        seasons.levels[day] = seasons.levels[3]
    weeks, growth = 0, _growth(seasons, series.signed)
    for slot in range(slots):
        count, weekly[slot] = (
            _gather_weeks(seasons, history, growth, series.signed, slot),
            seasons.daily[slot],
        )
        if count:
            weekly[slot] = _robust_mean(seasons.found, count, weekly[slot], spread[slot])[0]
        weeks = max(weeks, count)
    if slots == 1:
        seasons.shape[0] = weekly[0]
        return
    enough = 8 * series.quantum / (per_slot * max(weeks, 1))  # so many missing events aren't chance
    _add_weekday(seasons, weekly, spread, series.signed, 1.2 / max(weeks, 1) + 0.2, enough)
    if slots == MOST_SLOTS_A_DAY:
        _smooth(seasons, weekly, series, noise, per_slot)


@kernel
def _gather_days(seasons: Record, history: Record, slot: int) -> int:
    """Sorts the slot's means on the last days into `found`. Returns how many there are."""
    found, count, carried = seasons.found, 0, float(seasons.daily[slot])
    for back in range(1, min(seasons.day, 2 * _DAYS) + 1):
        if (seasons.day - back) * seasons.slots_a_day + slot < seasons.trusted_from and carried == carried:
            for _ in range(min(2, _DAYS - count)):  # yesterday's shape stands in for the days before
                count = _insert(found, count, carried)
            break
        earlier = slot_at(seasons, history, seasons.rows[back] + slot)
        if earlier.filled:
            count = _insert(found, count, float(earlier.mean))
            if count == _DAYS:
                break
    return count


@kernel
def _growth(seasons: Record, signed: bool) -> Floats:
    """The factor and the offset that move each earlier week to this week's level."""
    growth = np.empty((_WEEKS, 2))
    for week in range(_WEEKS):
        then = seasons.levels[(seasons.day - 7 * (week + 1)) % _LEVELS]
        scales = not signed and then > 0 and seasons.mean > 0
        growth[week, 0] = min(seasons.mean / then, _MOST_GROWTH) if scales else 1.0
        growth[week, 1] = seasons.mean - then if signed and then == then else 0.0
    return growth


@kernel
def _gather_weeks(seasons: Record, history: Record, growth: Floats, signed: bool, slot: int) -> int:
    """The same weekday in earlier weeks, each moved to this week's level. Returns how many there are."""
    found, count = seasons.found, 0
    weekday = (seasons.first_day + seasons.day + 3) % 7
    for week in range(_WEEKS):
        row = seasons.rows[2 * _DAYS + 1 + week]
        if row < 0:
            break
        earlier = slot_at(seasons, history, row + slot)
        if earlier.filled:
            count = _insert(found, count, earlier.mean * growth[week, 0] + growth[week, 1])
    if weekday == _SUNDAY and 0 < seasons.day < 7:  # the first Saturday speaks for its Sunday
        earlier = slot_at(seasons, history, seasons.rows[1] + slot)
        count = _insert(found, 0, float(earlier.mean)) if earlier.filled else 0
    if count == 1 and weekday < _SATURDAY and seasons.slots_a_day > 1:  # only weekends are believed at once
        count = 0
    if count == 1 and not signed and seasons.slots_a_day > 1:  # nor is one burst a season
        found[0] = min(found[0], 3 * max(seasons.daily[slot], seasons.mean))
    return count


@kernel
def _add_weekday(
    seasons: Record, weekly: Floats, spreads: Floats, signed: bool, uncertainty: float, enough: float
) -> None:
    """Adds the weekday's difference, over some hours and then slot by slot, as far as it is beyond chance."""
    slots, daily = seasons.slots_a_day, seasons.daily
    reach = max(slots // 12, 1)
    difference = size = spread = count = 0.0
    for slot in range(-reach, slots):
        for other, sign in ((slot + reach, 1.0), (slot - reach - 1, -1.0)):
            if 0 <= other < slots and daily[other] == daily[other]:
                difference += sign * (float(weekly[other]) - daily[other])
                size, spread, count = size + sign * daily[other], spread + sign * spreads[other], count + sign
        if slot >= 0:
            chance = uncertainty * max(spread, 0.0) / max(count, 1.0)
            share = 1.0 if signed or size <= 1e-9 * seasons.mean else daily[slot] * count / size
            broad = daily[slot] + share * shrunk(
                difference / max(count, 1.0), chance / (0.55 + 0.3 * max(count, 1.0))
            )
            own = max(chance, uncertainty * spreads[slot])
            if own:  # the more a weekday differs from the daily shape, the less that says about its detail
                own /= 1 + 0.05 * (broad - daily[slot]) ** 2 / own
            is_closed = not signed and size > enough and size + difference < 0.02 * size
            seasons.shape[slot] = weekly[slot] if is_closed else broad + shrunk(weekly[slot] - broad, 2 * own)


@kernel
def _smooth(seasons: Record, raw: Floats, series: Record, noise: Record, per_slot: float) -> None:
    """Takes out the wiggles that are only noise, with a filter that keeps parabolas."""
    shape = seasons.shape
    for slot in range(MOST_SLOTS_A_DAY):
        raw[slot] = shape[slot]
    for slot in range(4, MOST_SLOTS_A_DAY - 4):
        smooth = 59.0 * raw[slot]
        for away, factor in ((1, 54.0), (2, 39.0), (3, 14.0), (4, -21.0)):
            smooth += factor * (float(raw[slot - away]) + raw[slot + away])
        smooth = smooth / 231 if series.signed else max(smooth / 231, 0.0)
        if smooth == smooth:
            chance = variance(noise, series, float(raw[slot]), series.mean_weight, -1) / per_slot
            shape[slot] = smooth + shrunk(raw[slot] - smooth, chance / 2)


@kernel
def rescale(seasons: Record, factor: float, offset: float, since: int) -> None:
    """Moves the shapes to the level that the series has had since that `position`."""
    seasons.trusted_from, seasons.mean = since, seasons.mean * factor + offset
    for slot in range(seasons.slots_a_day):
        seasons.daily[slot] = seasons.daily[slot] * factor + offset
        seasons.shape[slot] = seasons.shape[slot] * factor + offset


@inline
def shrunk(difference: float, chance: float) -> float:
    """Nearly 0 within one standard error, and nearly all from two on."""
    ratio = 1.7 * chance / difference**2 if difference else 0.0
    return difference / (1 + ratio**2)


@kernel
def _insert(found: Record, count: int, value: float) -> int:
    for place in range(count):  # without branches, which noise would defeat
        other = found[np.uint64(place)]
        found[np.uint64(place)], value = other if other < value else value, other if other > value else value
    found[count] = value
    return count + 1


@kernel
def _robust_mean(found: Record, count: int, prior: float, least: float) -> tuple[float, float]:
    """The mean and variance of sorted values, clipped about the median. `prior` picks between two."""
    centre = (found[(count - 1) // 2] + found[count // 2]) / 2
    reach = 2 * least**0.5
    if count == 2 and found[1] - centre > reach:
        return clip(prior, found[0], found[1]), least
    if count > 3:
        reach = max(reach, 2 * min(centre - found[count // 5], found[count - 1 - count // 5] - centre))
    total = squares = 0.0
    for i in range(count):
        deviation = clip(found[i] - centre, -reach, reach)
        squares += deviation**2
        total += deviation if abs(found[i] - centre) < 2.5 * reach else 0.0  # an incident counts for nothing
    return centre + total / count, max(squares / count, least)
