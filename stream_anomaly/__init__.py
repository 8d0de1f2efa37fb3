"""Streaming anomaly detection for time series."""
