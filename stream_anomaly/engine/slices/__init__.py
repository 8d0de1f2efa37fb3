"""A monitor's `dimensions`: which slices it watches, how it judges them, and which one is a cause.

`monitor` takes the events into `open_buckets`. As a bucket closes, `series` has each slice of its `table`
measured (`measures`), forecast, scored against the rest (`scoring`, `segments`) and learnt. Where the
evidence is strong, `search` picks the slices behind it, `moves` excuses releases, `episodes` makes one
incident of each event, and `alerts` raises and resolves it.
"""
