"""Rows in, alerts out: a pure state machine, with no I/O and no clock."""
