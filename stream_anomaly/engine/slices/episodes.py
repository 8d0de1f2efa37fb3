"""Turns the evidence of one series' slices into incidents, one for each event."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stream_anomaly.alert import Reason
from stream_anomaly.config import AlertRules
from stream_anomaly.engine.slices import search
from stream_anomaly.engine.slices.episode_state import Episode, EpisodeState, Member
from stream_anomaly.engine.slices.findings import EXPLAINS, Finding, factor_of
from stream_anomaly.engine.slices.learning import accept_new_normal, relearn_shares
from stream_anomaly.engine.slices.moves import moved
from stream_anomaly.engine.slices.records import ANY, LATEST, UNUSUAL, Rules
from stream_anomaly.engine.slices.recurrence import Occurrence, recurs, remembered
from stream_anomaly.engine.slices.scoring import threshold_of
from stream_anomaly.engine.slices.segments import noisy_deviance
from stream_anomaly.engine.slices.table import SliceTable
from stream_anomaly.points import Ints

_NAMING = 6  # less evidence names the cause of a total that is anomalous already
_TOGETHER, _RELATED = 2, 10  # buckets between the starts of one event's slices; the second, with other signs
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
        self.state = EpisodeState()
        self._table, self._rules, self._alert, self._new_normal_after = table, rules, alert, new_normal_after

    def step(
        self, time: int, total_rises: bool | None, is_fixed: bool, passes_rules: Callable[[Episode], bool]
    ) -> Step:
        """`total_rises` is None unless the total is anomalous. With `is_fixed` it fires in any case.

        Only an episode that `passes_rules` can stand for the total.
        """
        state, step = self.state, Step([], [], [])
        for episode in list(state.episodes):
            episode.members = [own for own in episode.members if self._table.find(own.codes) is not None]
            # A slice that outlasts the total's incident is found anew, as an incident of its own.
            outlasts = episode.silent and time > state.total_until
            if episode.members and not outlasts:
                self._follow(episode, time)
            else:
                self._end(episode, "expired", step)
        total_is_open = time <= state.total_until and total_rises in (None, state.total_rises)
        is_new = total_rises is not None and not total_is_open
        if is_new and not is_fixed and state.last and self._is_aftermath(state.last, time, total_rises):
            step.explaining.append(state.last)
        is_unexplained = is_new and not step.explaining and not self._explaining(total_rises, passes_rules)
        self._search(time, total_rises if is_unexplained else None, is_fixed and is_new, step)
        for episode in state.episodes:
            if not (episode.incident or episode.calm):
                episode.recurs = recurs(state.past, _occurrence(episode, time), self._rules.every)
        if is_new and not is_fixed:
            step.explaining.extend(self._explaining(total_rises, passes_rules))
        if total_rises is not None and not step.explaining:
            if is_new:
                state.total_rises, state.total_started = total_rises, time
                for episode, _ in step.found:
                    episode.silent = True
            state.total_until = time + self._alert.resolve_after * self._rules.every
        self._resolve(time, step)
        return step

    def prolong_total(self, time: int) -> None:
        """The total is not calm, so an incident of its own goes on."""
        if time <= self.state.total_until:
            self.state.total_until = time + self._alert.resolve_after * self._rules.every

    def latest(self, member: Member) -> Finding:
        row = self._table.find(member.codes) or 0
        return Finding(
            row, LATEST, float(self._table.slices["evidence"][row]), self._table.segments[row, LATEST]
        )

    def threshold(self) -> float:
        return threshold_of(self._rules, len(self._table.codes))

    def _follow(self, episode: Episode, time: int) -> None:
        """Updates its slices' factors, and the likelihood ratio for their being back at 1."""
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
        own = self.latest(episode.members[-1]).segment
        kept = _SMOOTHING if own["whole"] else 0.0
        episode.rest = kept * episode.rest + float(max(rest, 0) * own["whole"])
        episode.rest_usual = kept * episode.rest_usual + float(max(rest_part, 0) * own["usual"])
        episode.buckets += 1
        episode.recovery = min(max(episode.recovery + float(recovery), 0), _MOST_RECOVERED)
        episode.calm = episode.calm + 1 if episode.recovery else 0
        episode.ended = time if episode.calm <= 1 else episode.ended

    def _explaining(self, total_rises: bool | None, passes_rules: Callable[[Episode], bool]) -> list[Episode]:
        """The episodes in the total's direction, if without them it would be normal, or much nearer to it."""
        alike = [
            own
            for own in self.state.episodes
            if own.rises == total_rises and not own.silent and passes_rules(own)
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

    def _is_aftermath(self, last: Episode, time: int, total_rises: bool | None) -> bool:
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
            evidence = search.unexplained(table, self._rules, self.state.episodes)
            allowed = evidence > threshold
            allowed[:, LATEST] = False
            if total_rises is not None and not step.found:
                allowed |= (evidence > threshold - _NAMING) & search.explains_total(self._table, total_rises)
            if not allowed.any():
                break
            finding = search.best(table, self._rules, evidence, allowed, threshold)
            if len(values := self._moved(finding)):
                relearn_shares(table.state, values)
            else:
                self._assign(finding, time, is_fixed, step)
        for episode, findings in step.found[:1]:
            findings += search.masked_by_first(table, self.state.episodes, episode, findings[0])
        # What is explained must not add up to an incident later.
        self._restart(
            (self._table.slices["evidence"] > threshold) & (evidence[:, :LATEST].max(axis=1) < threshold / 4)
        )

    def _moved(self, finding: Finding) -> Ints:
        if not self._rules.is_total:
            return np.zeros(0, np.int64)
        rows = [self._table.find(own.codes) or 0 for one in self.state.episodes for own in one.members]
        return moved(self._table, self._rules.every, finding, rows)

    def _assign(self, finding: Finding, time: int, is_fixed: bool, step: Step) -> None:
        """Adds the slice to the episode that it began with or has outgrown, or else opens one."""
        state, own = self.state, finding.segment
        member, started = finding.as_member(self._table), int(own["started"])
        together, related = _TOGETHER * self._rules.every, _RELATED * self._rules.every
        for episode in state.episodes:
            others = [other for other in episode.members if not _contains(member, other)]
            is_together = -related <= started - episode.started <= together
            is_together |= any(new is episode for new, _ in step.found)
            is_together |= any(self._fade_together(member, other) for other in episode.members)
            is_wider = len(others) < len(episode.members)
            if episode.rises == finding.rises and (is_wider or is_together):
                episode.members = [member, *others] if is_wider else [*others, member]
                for new, findings in step.found:
                    findings += [finding] * (new is episode)
                return
        explains = (
            finding.rises == state.total_rises
            and search.explains_total(self._table, finding.rises)[finding.row, finding.side]
        )
        began_with_total = started <= state.total_started + (related if explains else together)
        silent = is_fixed or (time <= state.total_until and began_with_total)
        episode = Episode([member], finding.rises, started, silent, buckets=int(own["buckets"]))
        state.episodes.append(episode)
        step.found.append((episode, [finding]))

    def _fade_together(self, one: Member, other: Member) -> bool:
        """Whether they share a value that has been fading. Its pairs show that at different times."""
        shared = [own if own == code else ANY for own, code in zip(one.codes, other.codes, strict=True)]
        return bool(self._table.slices["level"][self._table.find(shared) or 0] < _FADED)

    def _resolve(self, time: int, step: Step) -> None:
        episodes = self.state.episodes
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
        self.state.episodes[:] = [own for own in self.state.episodes if own is not episode]
        if episode.members:
            self.state.past = remembered(self.state.past, _occurrence(episode, episode.ended))
        if episode.incident:
            self.state.last = episode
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
