"""Picks the slices that explain the evidence best."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_anomaly.engine.slices.episode_state import Episode
from stream_anomaly.engine.slices.evidence import deviance
from stream_anomaly.engine.slices.findings import EXPLAINS, Finding
from stream_anomaly.engine.slices.records import FALL, LATEST, MATURE, RISE, TINY, UNUSUAL, Rules
from stream_anomaly.engine.slices.segments import evidences
from stream_anomaly.engine.slices.table import SliceTable
from stream_anomaly.points import Flags, Floats

_PER_PAIR = 1.03  # of a value and a pair that explain as much, the smaller slice is the cause
_NEARLY_ALL = 0.9  # a pair with this much of one of its values says no more than that value
_MOSTLY = 0.75  # a value that is expected to have more of the whole is no cause for having it all
_GUESSED = 0.5  # the share of a value without a history
_CHANCE = 0.05
_MARGIN = 1.25  # a power on the factor by which an episode may move another slice
_PER_REDUNDANT_PAIR = 0.8
_OLD = 30  # buckets


def unexplained(table: SliceTable, rules: Rules, episodes: Sequence[Episode]) -> Floats:
    """The evidence of each segment, beyond what the open episodes would do to its slice."""
    lower, upper = np.ones((2, len(table.codes)))
    amounts = table.slices["forecast"] if table.slices["forecast"][0] else table.slices["size"]
    settled = np.zeros((len(table.codes), 2), np.bool_)
    for episode in episodes:
        for member in episode.members:
            least, most = table.overlap(row := table.find(member.codes) or 0, amounts)
            # The factor of a slice with hardly any events is as if it had half of one.
            part = min(max(most[0], table.slices["dispersion"][row] / (amounts[0] or np.inf)), 1)
            factors = (1 + np.stack((least, most)) * (member.factor - 1)) / (
                1 + np.array([[part], [most[0]]]) * (member.factor - 1)
            )
            if not rules.is_linear:  # a small part of a slice can move its percentile all the way
                factors = np.stack(
                    (np.where(most > 0, member.factor, 1), np.where(least < 1, 1 / member.factor, 1))
                )
            lower *= factors.min(axis=0).clip(None, 1) ** _MARGIN
            upper *= factors.max(axis=0).clip(1) ** _MARGIN
            settled[least > _NEARLY_ALL, RISE if episode.rises else FALL] = True
    evidence = np.zeros(table.segments.shape)
    evidences(table.slices, table.segments, lower, upper, evidence)
    evidence[:, :LATEST][settled] = 0
    latest = table.segments[:, LATEST]
    evidence[np.where(latest["observed"] > latest["expected"], *settled.T), LATEST] = 0
    return evidence


def explains_total(table: SliceTable, rises: bool) -> Any:
    own = table.segments
    change = own["observed"] - own["usual"] * own["expected"] / own["whole"].clip(TINY)
    whole = own["whole"] - own["usual"]
    same_way = ((own["observed"] > own["expected"]) == rises) & ((whole > 0) == rises)
    return same_way & (change * whole > EXPLAINS * whole**2)


def best(table: SliceTable, rules: Rules, evidence: Floats, allowed: Flags, threshold: float) -> Finding:
    """The likeliest of the slices that have nearly enough evidence, whatever their tolerances."""
    rows, sides = np.nonzero(evidence > min(evidence[allowed].max(), threshold) / 2)
    own = table.segments[rows, sides]
    rest, rest_expected = own["whole"] - own["observed"], own["whole"] - own["expected"]
    fit = deviance(own["observed"], own["expected"]) + deviance(rest, rest_expected)
    if rules.counts and not (rules.is_total or table.slices["fractional"][0]):
        fit += deviance(
            (own["weight"] - own["observed"]).clip(0), (own["weight"] - own["expected"]).clip(0.5)
        )
    # Where the rest has moved more than the slice, the slice's change is only the mirror image of that.
    level = own["usual"] / own["whole"]
    fit[deviance(rest, rest_expected * level) > deviance(own["observed"], own["expected"] * level)] /= 2
    parents, size = table.slices["parents"][rows], table.slices["size"]
    is_pair, part = parents[:, 0] != rows, size[rows] / size[parents].min(axis=1).clip(TINY)
    fit[is_pair] *= np.where(part > _NEARLY_ALL, _PER_REDUNDANT_PAIR, _PER_PAIR)[is_pair]
    # Old segments of other events must not displace the one that has just become clear.
    trigger = np.unravel_index(np.where(allowed, evidence, 0).argmax(), evidence.shape)
    fit[own["started"] < table.segments[trigger]["started"] - _OLD * rules.every] /= 2
    row, side = int(rows[fit.argmax()]), int(sides[fit.argmax()])
    latest, chosen = table.segments[row, LATEST], table.segments[row, side]
    is_alike = (latest["observed"] > latest["expected"]) == (chosen["observed"] > chosen["expected"])
    if is_alike and evidence[row, LATEST] > evidence[row, side]:  # what came before was chance
        side = LATEST
    return Finding(row, side, float(evidence[allowed].max()), table.segments[row, side].copy())


def dominant_newcomers(table: SliceTable, rules: Rules) -> list[Finding]:
    """A value without a baseline that holds nearly all of the latest bucket, or two that hold all of it."""
    own, is_new = table.segments[:, LATEST], table.slices["seen"] < MATURE
    # What a new value has learnt may be no more than the beginning of this burst.
    shares = np.where(is_new & rules.is_total, _GUESSED, own["expected"] / own["whole"].clip(TINY))
    holds = table.values & (is_new | (own["buckets"] == 0))
    rows = np.flatnonzero(holds & (own["observed"] > _NEARLY_ALL * own["whole"]) & (shares < _MOSTLY))
    rows = rows[np.lexsort((shares[rows], -own["observed"][rows]))]
    rows = rows[: max(min(np.sum(own["observed"][rows] == own["whole"][rows]), 2), 1)]
    chance = np.prod(shares[rows].clip(_GUESSED) ** np.minimum(own["observed"], own["weight"])[rows])
    return [Finding(row, LATEST, 0, own[row]) for row in rows.tolist() if chance < _CHANCE]


def masked_by_first(
    table: SliceTable, episodes: Sequence[Episode], episode: Episode, first: Finding
) -> list[Finding]:
    """Adds the dimension's other values that have changed too, which the first one's change hides."""
    own = table.segments[:, LATEST]
    parents, dimension = table.slices["parents"], table.slices["dimension"]
    alike = (
        (parents[:, 0] == parents[:, 1])
        & (dimension == dimension[first.row])
        & (table.slices["seen"] >= MATURE)
    )
    alike[[0, *(table.find(member.codes) or 0 for one in episodes for member in one.members)]] = False
    rows = np.flatnonzero(alike & (parents[first.row, 0] == first.row))
    if len(rows) < 2 or not own["expected"][rows].sum():
        return []
    rest = own[rows]
    rest["whole"] = rest["observed"].sum()
    rest["usual"] *= rest["expected"].sum() / own["whole"][first.row]
    rest["expected"] *= rest["whole"] / rest["expected"].sum()
    findings = [
        Finding(row, LATEST, first.evidence, own) for row, own in zip(rows.tolist(), rest, strict=True)
    ]
    found = []
    for finding in findings:
        observed, dispersion = finding.segment["observed"], table.slices["dispersion"][finding.row]
        doubled = [2.0 ** (1 if episode.rises else -1) * base for base in (finding.expected, finding.usual)]
        if all(
            (observed > edge) == episode.rises and deviance(observed, edge) > dispersion * UNUSUAL
            for edge in doubled
        ):
            episode.members.append(finding.as_member(table))
            found.append(finding._replace(segment=own[finding.row].copy()))
    return found
