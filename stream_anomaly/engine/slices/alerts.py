"""Raises and resolves the alerts of one series' episodes."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from stream_anomaly.alert import MOST_CAUSES, Cause
from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine import wording
from stream_anomaly.engine.alert_builder import AlertBuilder
from stream_anomaly.engine.readings import Reading
from stream_anomaly.engine.slices.episode_state import Episode
from stream_anomaly.engine.slices.episodes import Step
from stream_anomaly.engine.slices.findings import Finding
from stream_anomaly.engine.slices.records import BAND, FALL, RISE, UNUSUAL
from stream_anomaly.engine.slices.search import dominant_newcomers
from stream_anomaly.engine.slices.segments import noisy_deviance
from stream_anomaly.engine.slices.series import SlicedSeries

_CRITICAL = 3  # a factor
_CLEAR = 25  # so many events in the latest bucket give a value that is worth showing


class SliceAlerts:
    def __init__(
        self,
        monitor: MonitorConfig,
        series: SlicedSeries,
        alerts: AlertBuilder,
        labels: Callable[[Sequence[int]], dict[str, str]],
    ) -> None:
        self._monitor, self._series, self._alerts, self._labels = monitor, series, alerts, labels

    def passes_rules(self, episode: Episode) -> bool:
        """By its direction and size."""
        if episode.incident:
            return True
        rules, figures = self._monitor.alert, self._figures(self._shown(episode)[0])
        if rules.direction not in ("both", "up" if episode.rises != self._series.is_mirrored else "down"):
            return False
        least = max(rules.min_deviation, rules.min_relative_deviation * abs(figures["expected"]))
        return abs(figures["value"] - figures["expected"]) >= least

    def resolve(self, step: Step, at: Reading) -> None:
        for episode, reason in step.ended:
            if not episode.incident:
                continue
            latest = self._series.episodes.latest(episode.members[0]) if episode.members else None
            if reason == "recovered" and latest and self._has_spread(episode, latest, at.time):
                reason = "superseded"
            reading = at._replace(figures=self._figures(latest) if latest else None)
            self._alerts.resolve(reading, episode.incident, reason, episode.ended)

    def fire(self, step: Step, at: Reading, total_is_critical: bool) -> None:
        """Opens, escalates or follows the incident of each episode that is not calm."""
        for episode in self._series.episodes.state.episodes:
            if episode.silent or episode.recurs or episode.calm:
                continue
            critical = not 1 / _CRITICAL < episode.members[0].factor < _CRITICAL
            critical |= total_is_critical and episode in step.explaining
            reading = partial(self._reading, at, episode, step)
            if not episode.incident:
                if episode.buckets >= self._monitor.alert.fire_after and self.passes_rules(episode):
                    episode.incident = self._alerts.fire_slice(reading(), episode.started, critical)
            elif critical and self._alerts.open[at.series, episode.incident].alert.severity == "warning":
                self._alerts.escalate(reading(), episode.incident)
            elif self._alerts.follows:
                self._alerts.follow(reading(), episode.incident)

    def causes(self, findings: Sequence[Finding]) -> list[Cause]:
        named = [
            (self._labels(self._series.table.codes[own.row].tolist()), own, self._figures(own))
            for own in findings
        ]
        return [
            Cause(labels=labels, share=own.share, value=figures["value"], expected=figures["expected"])
            for labels, own, figures in named[:MOST_CAUSES]
        ]

    def causes_without_baseline(self) -> list[Cause]:
        """One cause at most. Where two values hold the whole of a burst, so does their pair."""
        causes = self.causes(dominant_newcomers(self._series.table, self._series.rules))
        labels = {name: text for own in causes for name, text in own["labels"].items()}
        labels = {name: labels[name] for name in self._monitor.dimensions if name in labels}
        return [own | {"labels": labels} for own in causes[:1]]

    def _has_spread(self, episode: Episode, latest: Finding, time: int) -> bool:
        """Whether the slice is like the rest again only because the rest has followed it."""
        total_is_open = time <= self._series.episodes.state.total_until
        observed, dispersion = latest.segment["observed"], self._series.table.slices["dispersion"][latest.row]
        is_off = noisy_deviance(observed, latest.usual, dispersion) > UNUSUAL
        return bool(total_is_open and is_off and (observed > latest.usual) == episode.rises)

    def _shown(self, episode: Episode) -> list[Finding]:
        """Each slice in the latest bucket if that is clear, or else since it left its baseline."""
        table, shown = self._series.table, []
        for latest in map(self._series.episodes.latest, episode.members):
            since, now = table.segments[latest.row, RISE if episode.rises else FALL], latest.segment
            events = max(now["observed"], now["expected"]) / table.slices["dispersion"][latest.row]
            is_clear = events >= _CLEAR and latest.rises == episode.rises and not episode.calm
            shown.append(latest if is_clear or not since["buckets"] else latest._replace(segment=since))
        return shown

    def _reading(self, at: Reading, episode: Episode, step: Step) -> Reading:
        shown = self._shown(episode)
        found = [own.evidence for new, findings in step.found if new is episode for own in findings]
        strength = max(
            [1.0, *(own / self._series.episodes.threshold() for own in (*found, shown[0].evidence))]
        )
        score = math.sqrt(strength) * getattr(self._monitor.detector, "limit", 1)
        figures = self._figures(shown[0]) | {"score": score}
        # Evidence from several buckets can fire on a value that is within the band of one.
        value, expected = figures["value"], figures["expected"]
        if figures["lower"] <= value <= figures["upper"]:
            figures["upper" if value >= expected else "lower"] = (9 * value + expected) / 10
        own = shown[0].segment
        rest, usual = own["whole"] - own["observed"], own["usual"] - shown[0].usual
        dispersion = self._series.table.slices["dispersion"][shown[0].row]
        is_alone = len(shown) == 1 and noisy_deviance(rest, usual, dispersion) < UNUSUAL
        causes = self.causes(shown)
        subject = wording.subject(self._monitor, at.metric, at.labels)
        return at._replace(
            figures=figures, causes=causes, message=wording.in_slices(subject, causes, at.is_share, is_alone)
        )

    def _figures(self, finding: Finding) -> dict[str, float]:
        own, series = finding.segment, self._series
        per = max(own["buckets"], 1) if series.rules.is_total else own["weight"] or math.nan
        # For a total, the rest tells what to expect, unless it is the smaller part.
        by_rest = series.rules.is_total and 2 * own["expected"] < own["whole"]
        expected = finding.expected if by_rest else finding.usual
        if (own["observed"] > expected) != finding.rises:
            expected = finding.expected
        tolerance = own["edge"] / own["expected"] if own["edge"] and own["expected"] else 1.0
        noise = BAND * np.sqrt(series.table.slices["dispersion"][finding.row] * expected)
        width = max(noise, expected * abs(tolerance - 1))
        figures = [own["observed"] - own["deficit"], expected, expected + width, max(expected - width, 0)]
        value, expected, *band = series.mirrored(np.array(figures) / per).tolist()
        return {"value": value, "expected": expected, "lower": min(band), "upper": max(band)}
