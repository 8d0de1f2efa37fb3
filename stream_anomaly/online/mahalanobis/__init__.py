"""The incremental Mahalanobis distance."""

from stream_anomaly.online.mahalanobis.detector import Mahalanobis

__all__ = ["Mahalanobis"]
