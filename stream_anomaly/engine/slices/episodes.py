"""Turns the evidence of one series' slices into incidents, one for each event."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stream_anomaly.alert import Reason
from stream_anomaly.config import AlertRules
from stream_anomaly.engine.slices import search
from stream_anomaly.engine.slices.findings import EXPLAINS, Finding, factor_of
from stream_anomaly.engine.slices.learning import accept_new_normal, start_afresh
from stream_anomaly.engine.slices.moves import moved
from stream_anomaly.engine.slices.records import (
    LATEST,
    UNUSUAL,
    Rules,
)
from stream_anomaly.engine.slices.recurrence import Occurrence, recurs, remembered
from stream_anomaly.engine.slices.segments import noisy_deviance
from stream_anomaly.engine.slices.table import ANY, SliceTable
from stream_anomaly.engine.slices.tracked import Episode, Member, Tracked
from stream_anomaly.points import Ints

_NAMING = 6  # less evidence names the cause of a total that is anomalous already
_TOGETHER = 2  # buckets between two starts, within which they are one event
_RECOVERED, _MOST_RECOVERED = 5, 8  # log-likelihood ratios for being back to normal
_FAR = 2.5  # a factor; recovery from a larger one is tested against this
_SMOOTHING = 0.7
_FADED = 0.5  # a level
_MOST_AT_ONCE = 20  # slices that are taken in one bucket
_FEWEST_BUCKETS = 8  # before a new normal


class Step(NamedTuple):
    """What one bucket brought."""

    found: list[tuple[Episode, list[Finding]]]  # new episodes, with their evidence
    ended: list[tuple[Episode, Reason]]  # with the reason
    explaining: list[Episode]  # those that explain the total's anomaly


class Episodes:
    def __init__(self, table: SliceTable, rules: Rules, alert: AlertRules, new_normal_after: int) -> None:
        self.tracked = Tracked()
        self._table, self._rules, self._alert, self._new_normal_after = table, rules, alert, new_normal_after

    def step(
        self, time: int, total_rises: bool | None, is_fixed: bool, counts: Callable[[Episode], bool]
    ) -> Step:
        """`total_rises` is None unless the total is anomalous. With `is_fixed` it fires in any case.

        `counts` tells whether an episode passes the alert rules, and so can stand for the total.
        """
        tracked, step = self.tracked, Step([], [], [])
        for episode in list(tracked.episodes):
            episode.members = [own for own in episode.members if self._table.find(own.codes) is not None]
            # A slice that outlasts the total's incident is found anew, as an incident of its own.
            outlasts = episode.silent and time > tracked.total_until
            if episode.members and not outlasts:
                self._follow(episode, time)
            else:
                self._end(episode, "expired", step)
        total_is_open = time <= tracked.total_until and total_rises in (None, tracked.total_rises)
        is_new = total_rises is not None and not total_is_open
        if is_new and not is_fixed and tracked.last and self._lingers(tracked.last, time, total_rises):
            step.explaining.append(tracked.last)
        is_unexplained = is_new and not step.explaining and not self._explaining(total_rises, counts)
        self._search(time, total_rises if is_unexplained else None, is_fixed and is_new, step)
        for episode in tracked.episodes:
            if not (episode.incident or episode.calm):
                episode.recurs = recurs(tracked.past, _occurrence(episode, time), self._rules.every)
        if is_new and not is_fixed:
            step.explaining.extend(self._explaining(total_rises, counts))
        if total_rises is not None and not step.explaining:
            if is_new:
                tracked.total_rises, tracked.total_started = total_rises, time
                for episode, _ in step.found:
                    episode.silent = True
            tracked.total_until = time + self._alert.resolve_after * self._rules.every
        self._resolve(time, step)
        return step

    def prolong_total(self, time: int) -> None:
        """The total is not calm, so an incident of its own goes on."""
        if time <= self.tracked.total_until:
            self.tracked.total_until = time + self._alert.resolve_after * self._rules.every

    def latest(self, member: Member) -> Finding:
        row = self._table.find(member.codes) or 0
        return Finding(
            row, LATEST, float(self._table.slices["evidence"][row]), self._table.segments[row, LATEST]
        )

    def threshold(self) -> float:
        """It allows for the number of slices, so that more of them bring no more false alerts."""
        return self._rules.threshold + 2 * math.log(len(self._table.codes))

    def _follow(self, episode: Episode, time: int) -> None:
        recovery, rest, rest_part = 0.0, 1.0, 1.0
        for member in episode.members:
            latest = self.latest(member)
            own, dispersion = latest.segment, self._table.slices["dispersion"][latest.row]
            if not own["whole"]:
                if episode.rises and (self._rules.is_total or own["weight"]):  # such as no errors at all
                    recovery += (1 - _SMOOTHING) * member.observed / dispersion
                    member.observed *= _SMOOTHING
                    member.expected *= _SMOOTHING
                continue
            member.observed = _SMOOTHING * member.observed + float(own["observed"])
            member.expected = _SMOOTHING * member.expected + latest.expected
            factor = factor_of(member.observed, member.expected, dispersion)
            member.factor = max(member.factor, factor) if episode.rises else min(member.factor, factor)
            tested, share = min(max(member.factor, 1 / _FAR), _FAR), own["expected"] / own["whole"]
            recovery += (
                own["whole"] * math.log1p(share * (tested - 1)) - own["observed"] * math.log(tested)
            ) / dispersion
            rest, rest_part = rest - own["observed"] / own["whole"], rest_part - share
        # While all of the whole is missing, what is smoothed is forgotten at once.
        kept = _SMOOTHING if own["whole"] else 0.0
        episode.rest = kept * episode.rest + float(max(rest, 0) * own["whole"])
        episode.rest_usual = kept * episode.rest_usual + float(max(rest_part, 0) * own["usual"])
        episode.buckets += 1
        episode.recovery = min(max(episode.recovery + float(recovery), 0), _MOST_RECOVERED)
        episode.calm = episode.calm + 1 if episode.recovery else 0
        episode.ended = time if episode.calm <= 1 else episode.ended

    def _explaining(self, total_rises: bool | None, counts: Callable[[Episode], bool]) -> list[Episode]:
        """The episodes in the total's direction, if without them it would be normal, or much nearer to it."""
        alike = [
            own
            for own in self.tracked.episodes
            if own.rises == total_rises and not own.silent and counts(own)
        ]
        for episode in alike:
            latest = [self.latest(own) for own in episode.members]
            whole, usual = latest[0].segment["whole"], latest[0].segment["usual"]
            dispersion = self._table.slices["dispersion"][latest[0].row]
            change = sum(own.segment["observed"] - own.usual for own in latest)
            if change * (whole - usual) >= EXPLAINS * (whole - usual) ** 2 > 0:
                return [episode]
            rest_usual = max(usual - sum(own.usual for own in latest), 0)
            rests = [(rest_usual + whole - usual - change, rest_usual), (episode.rest, episode.rest_usual)]
            if whole and not any(
                (rest > expected) == total_rises and noisy_deviance(rest, expected, dispersion) > UNUSUAL
                for rest, expected in rests
            ):
                return [episode]
        return []

    def _lingers(self, last: Episode, time: int, total_rises: bool | None) -> bool:
        """Whether the total is anomalous only over a window that reaches back into an incident."""
        own, dispersion = self._table.segments[1, LATEST], self._table.slices["dispersion"][0] or 1.0
        is_recent = last.rises == total_rises and time - last.ended <= last.ended - last.started
        return is_recent and noisy_deviance(own["whole"], own["usual"], dispersion) < UNUSUAL

    def _search(self, time: int, total_rises: bool | None, is_fixed: bool, step: Step) -> None:
        """Takes the best slice that no open episode explains, until none is left."""
        table, threshold = self._table, self.threshold()
        if total_rises is None and table.slices["evidence"].max() <= threshold:
            return
        for _ in range(_MOST_AT_ONCE):
            evidence = search.unexplained(table, self._rules, self.tracked.episodes)
            allowed = evidence > threshold
            allowed[:, LATEST] = False
            if total_rises is not None and not step.found:
                allowed |= (evidence > threshold - _NAMING) & search.explains_total(self._table, total_rises)
            if not allowed.any():
                break
            finding = search.best(table, self._rules, evidence, allowed, threshold)
            if len(values := self._moved(finding)):
                start_afresh(table.state, values)
            else:
                self._take(finding, time, is_fixed, step)
        for episode, findings in step.found[:1]:
            findings += search.companions(table, self.tracked.episodes, episode, findings[0])
        # What is explained must not add up to an incident later.
        self._restart(
            (self._table.slices["evidence"] > threshold) & (evidence[:, :LATEST].max(axis=1) < threshold / 4)
        )

    def _moved(self, finding: Finding) -> Ints:
        if not self._rules.is_total:
            return np.zeros(0, np.int64)
        rows = [self._table.find(own.codes) or 0 for one in self.tracked.episodes for own in one.members]
        return moved(self._table, self._rules.every, finding, rows)

    def _take(self, finding: Finding, time: int, is_fixed: bool, step: Step) -> None:
        """Adds the slice to the episode that it began with or has outgrown, or else opens one."""
        tracked, own = self.tracked, finding.segment
        member, started = finding.as_member(self._table), int(own["started"])
        together = _TOGETHER * self._rules.every
        for episode in tracked.episodes:
            others = [other for other in episode.members if not _contains(member, other)]
            is_together = -5 * together <= started - episode.started <= together
            is_together |= any(new is episode for new, _ in step.found)
            is_together |= any(self._fade_together(member, other) for other in episode.members)
            is_wider = len(others) < len(episode.members)
            if episode.rises == finding.rises and (is_wider or is_together):
                episode.members = [member, *others] if is_wider else [*others, member]
                for new, findings in step.found:
                    findings += [finding] * (new is episode)
                return
        explains = (
            finding.rises == tracked.total_rises
            and search.explains_total(self._table, finding.rises)[finding.row, finding.side]
        )
        is_the_totals = time <= tracked.total_until and started <= tracked.total_started + together * (
            5 if explains else 1
        )
        episode = Episode(
            [member], finding.rises, started, is_fixed or bool(is_the_totals), buckets=int(own["buckets"])
        )
        tracked.episodes.append(episode)
        step.found.append((episode, [finding]))

    def _fade_together(self, one: Member, other: Member) -> bool:
        """Whether they share a value that has been fading. Its pairs show that at different times."""
        shared = [own if own == code else ANY for own, code in zip(one.codes, other.codes, strict=True)]
        return bool(self._table.slices["level"][self._table.find(shared) or 0] < _FADED)

    def _resolve(self, time: int, step: Step) -> None:
        episodes = self.tracked.episodes
        for episode in list(episodes):
            is_over = episode.recovery >= _RECOVERED and episode.calm >= self._alert.resolve_after
            if is_over and not any(own is episode for own in step.explaining):
                self._end(episode, "recovered", step)
        if episodes and all(
            own.buckets >= _FEWEST_BUCKETS and time - own.started >= self._new_normal_after
            for own in episodes
        ):
            accept_new_normal(self._table.state)
            for episode in list(episodes):
                episode.ended = time
                self._end(episode, "new_normal", step)

    def _end(self, episode: Episode, reason: Reason, step: Step) -> None:
        self.tracked.episodes[:] = [own for own in self.tracked.episodes if own is not episode]
        if episode.members:
            self.tracked.past = remembered(self.tracked.past, _occurrence(episode, episode.ended))
        if episode.incident:
            self.tracked.last = episode
        step.ended.append((episode, reason))
        self._restart(slice(None))

    def _restart(self, rows: Any) -> None:
        for name in ("cusum", "buckets"):
            self._table.segments[name][rows, :LATEST] = 0


def _occurrence(episode: Episode, until: int) -> Occurrence:
    first = episode.members[0]
    return Occurrence(first.codes, first.factor, episode.started, until - episode.started)


def _contains(wide: Member, narrow: Member) -> bool:
    return all(own in (ANY, other) for own, other in zip(wide.codes, narrow.codes, strict=True))
