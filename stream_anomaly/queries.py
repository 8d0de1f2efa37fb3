"""What a config's monitors leave unsaid where a source has queries: each query's series are watched."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from stream_anomaly.alert import LABELS
from stream_anomaly.online import make_detector

_COUNTER = re.compile(r"\s*[\w:]+_total\s*(\{[^{}]*\})?\s*")  # by Prometheus' rules for names


def queries_of(source: Any) -> list[dict[str, str]]:
    """Those of each of a config's sources, which need not have been checked."""
    sources = [own for own in (source if isinstance(source, list) else [source]) if isinstance(own, Mapping)]
    given = (own.get("queries") if own.get("type") == "prometheus" else None for own in sources)
    return [
        {str(name): str(text) for name, text in own.items()} if isinstance(own, Mapping) else {}
        for own in given
    ]


def without_secrets(source: Any) -> list[dict[str, Any]]:
    """As much of the sources as decides what the monitors are."""
    queries = queries_of(source)
    return [{"type": "prometheus", "queries": own} if own else {} for own in queries] if any(queries) else []


def with_monitors(content: Mapping[str, Any]) -> Mapping[str, Any]:
    queries, monitors = queries_of(content.get("source")), content.get("monitors") or [{}]
    if not any(queries) or not isinstance(monitors, list | tuple):
        return content
    valued = (one for own in monitors for one in _with_value(own, queries))
    derive = given if isinstance(given := content.get("derive"), Mapping) else {}
    return {**content, "monitors": [_with_key(own, queries, derive) for own in valued]}


def names_behind(values: Iterable[str], derive: Mapping[str, Any]) -> set[str]:
    """The values, and the words in the expressions that they are derived from."""
    names = set(values)
    for name, expression in reversed(list(derive.items())):
        if name in names:
            names.update(word.strip('"') for word in re.findall(r'"[^"]*"|\w+', str(expression)))
    return names


def _with_value(monitor: Any, queries: list[dict[str, str]]) -> Iterator[Any]:
    names = list(dict.fromkeys(name for own in queries for name in own))
    if not isinstance(monitor, Mapping) or monitor.get("value") or monitor.get("agg") == "count":
        yield monitor
    elif monitor.get("name") in names:
        yield {**monitor, "value": monitor["name"]}
    elif not all(queries):  # it may be meant for another source
        yield monitor
    elif "name" in monitor or ("detector" in monitor and make_detector(monitor["detector"]).multivariate):
        yield {**monitor, "value": names}
    else:
        yield from ({**monitor, "name": name, "value": name} for name in names)


def _with_key(monitor: Any, queries: list[dict[str, str]], derive: Mapping[str, Any]) -> Any:
    if not isinstance(monitor, Mapping) or not (value := monitor.get("value")):
        return monitor
    values = list(map(str, value if isinstance(value, list | tuple) else [value]))
    sources = [own for own in queries if own.keys() & names_behind(values, derive)] or (
        queries if all(queries) else []
    )
    if not sources or monitor.get("agg") == "distinct" or monitor.get("dimensions"):
        return monitor
    is_counter = all(_COUNTER.fullmatch(sources[0].get(name, "")) for name in values)
    implied: dict[str, Any] = {"key": ["_source", LABELS] if len(sources) > 1 else [LABELS]}
    if is_counter and not monitor.keys() & {"agg", "per"}:
        implied["counter"] = True
    return implied | dict(monitor)
