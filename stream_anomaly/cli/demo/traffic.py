"""The demos' page views."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_anomaly.points import Ints

MINUTE, HOUR, DAY = 60, 3600, 86400  # seconds, like all times here
VIEWS = {"agg": "sum", "value": "views", "key": "section", "dimensions": "country"}

_SECTIONS = {"home": 4000, "search": 1500, "checkout": 600}
_COUNTRIES = {"DE": 0.45, "US": 0.3, "FR": 0.243, "NL": 0.007}


class Planted(NamedTuple):
    section: str
    country: str | None  # None for all
    start: float
    length: float
    factor: float  # on its traffic


def page_views(times: Ints, scale: float, incidents: Iterable[Planted], since: int) -> pa.Table:
    """A row for each time, section and country. Traffic has a daily rhythm, and has grown slowly `since`."""
    growth = 1 + 0.002 * (times - since) / DAY
    rhythm = growth * (1 - 0.6 * np.cos(2 * np.pi * (times % DAY / HOUR - 3) / 24))
    rates = {
        (section, country): scale * level * share * rhythm
        for section, level in _SECTIONS.items()
        for country, share in _COUNTRIES.items()
    }
    for section, country, start, length, factor in incidents:
        for own in [country] if country else _COUNTRIES:
            rates[section, own][(times >= start) & (times < start + length)] *= factor
    random = np.random.default_rng(times[0] - since)
    return pa.table(
        {
            "time": times.astype("datetime64[s]").repeat(len(rates)),
            "section": [section for section, _ in rates] * len(times),
            "country": [country for _, country in rates] * len(times),
            "views": random.poisson(np.column_stack(list(rates.values()))).ravel(),
        }
    )
