"""Raises and resolves the alerts of one series' episodes."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from stream_anomaly.alert import MOST_CAUSES, Cause
from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine import wording
from stream_anomaly.engine.alert_builder import AlertBuilder
from stream_anomaly.engine.readings import Reading
from stream_anomaly.engine.slices.episodes import Step
from stream_anomaly.engine.slices.findings import Finding
from stream_anomaly.engine.slices.records import UNUSUAL
from stream_anomaly.engine.slices.search import holding_all
from stream_anomaly.engine.slices.segments import noisy_deviance
from stream_anomaly.engine.slices.series import SlicedSeries
from stream_anomaly.engine.slices.tracked import Episode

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

    def counts(self, episode: Episode) -> bool:
        """Whether its direction and size pass the alert rules."""
        if episode.incident:
            return True
        rules, figures = self._monitor.alert, self._figures(self._shown(episode)[0])
        if rules.direction not in ("both", "up" if episode.rises != self._series.inverted else "down"):
            return False
        least = max(rules.min_deviation, rules.min_relative_deviation * figures["expected"])
        return abs(figures["value"] - figures["expected"]) >= least

    def tell(self, step: Step, at: Reading, is_muted: bool, total_is_critical: bool) -> None:
        for episode, reason in step.ended:
            if episode.incident:
                tracked = self._series.episodes.tracked
                if (
                    reason == "recovered"
                    and episode.members
                    and self._has_spread(episode, at.time <= tracked.total_until)
                ):
                    reason = "superseded"
                figures = (
                    self._figures(self._series.episodes.latest(episode.members[0]))
                    if episode.members
                    else None
                )
                self._alerts.resolve(at._replace(figures=figures), episode.incident, reason, episode.ended)
        for episode in self._series.episodes.tracked.episodes:
            if episode.silent or episode.recurs or episode.calm or is_muted:
                continue
            factor = episode.members[0].factor
            critical = not 1 / _CRITICAL < factor < _CRITICAL or (
                total_is_critical and episode in step.explaining
            )
            if (
                episode.incident
                and critical
                and self._alerts.open[at.series, episode.incident].alert.severity == "warning"
            ):
                self._alerts.escalate(self._reading(at, episode, step), episode.incident)
            elif episode.incident and self._alerts.follows:
                self._alerts.follow(self._reading(at, episode, step), episode.incident)
            elif (
                not episode.incident
                and episode.buckets >= self._monitor.alert.fire_after
                and self.counts(episode)
            ):
                episode.incident = self._alerts.fire_slice(
                    self._reading(at, episode, step), episode.started, critical
                )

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
        causes = self.causes(holding_all(self._series.table, self._series.rules))
        labels = {name: text for own in causes for name, text in own["labels"].items()}
        labels = {name: labels[name] for name in self._monitor.dimensions if name in labels}
        return [own | {"labels": labels} for own in causes[:1]]

    def _has_spread(self, episode: Episode, total_is_open: bool) -> bool:
        """Whether the slice is like the rest again only because the rest has followed it."""
        latest = self._series.episodes.latest(episode.members[0])
        observed, dispersion = latest.segment["observed"], self._series.table.slices["dispersion"][latest.row]
        is_off = noisy_deviance(observed, latest.usual, dispersion) > UNUSUAL
        return bool(total_is_open and is_off and (observed > latest.usual) == episode.rises)

    def _shown(self, episode: Episode) -> list[Finding]:
        """Each slice in the latest bucket if that is clear, or else since it left its baseline."""
        table, shown = self._series.table, []
        for latest in map(self._series.episodes.latest, episode.members):
            since, now = table.segments[latest.row, int(not episode.rises)], latest.segment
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
        value = figures["value"]
        if figures["lower"] <= value <= figures["upper"]:
            figures["upper" if value >= figures["expected"] else "lower"] = (
                9 * value + figures["expected"]
            ) / 10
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
        expected = (
            finding.expected
            if series.rules.is_total and 2 * own["expected"] < own["whole"]
            else finding.usual
        )
        if (own["observed"] > expected) != finding.rises:
            expected = finding.expected
        tolerance = own["edge"] / own["expected"] if own["edge"] and own["expected"] else 1.0
        noise = 3 * np.sqrt(series.table.slices["dispersion"][finding.row] * expected)
        width = max(noise, expected * abs(tolerance - 1))
        figures = np.array([own["observed"], expected, expected + width, max(expected - width, 0)]) / per
        value, expected, *band = (1 - figures if series.inverted else figures).tolist()
        return {"value": value, "expected": expected, "lower": min(band), "upper": max(band)}
