"""Reads a file to its end. `opening.py` picks the reader, and each format has a file."""
