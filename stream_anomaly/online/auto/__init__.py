"""The default detector. `detector.py` has its loop, and each other file one thing that it learns."""

from stream_anomaly.online.auto.detector import Auto

__all__ = ["Auto"]
