"""Sources that can't be read twice. What they receive goes into a spool on disk, and is read from there."""
