"""Seasonal-Hybrid ESD on a stream."""

from stream_anomaly.online.shesd.detector import SHESD

__all__ = ["SHESD"]
