"""Holidays and declared events: the detector skips them, and tests that any level suits take its place."""

from stream_anomaly.engine.special_days.verdicts import SpecialDayVerdicts

__all__ = ["SpecialDayVerdicts"]
