"""Turns a config's `source` and `sinks` into connectors. Only here are `${NAME}`s looked up."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stream_anomaly.addresses import fits_a_header, parse_address
from stream_anomaly.alert import LABELS
from stream_anomaly.alerting import routing
from stream_anomaly.alerting.samples import samples
from stream_anomaly.config import Config, ConsoleConfig, SparkConfig
from stream_anomaly.errors import InputError, suggest
from stream_anomaly.plugins import is_plugin, load_plugin
from stream_anomaly.queries import queries_of
from stream_anomaly_connectors.sinks.sink import Sink
from stream_anomaly_connectors.sources.live import Source
from stream_anomaly_connectors.sources.merged import Merged

if TYPE_CHECKING:
    from stream_anomaly.console.client import Client
    from stream_anomaly.console.server import Console

# Each type's module and class. They are imported when used, as each brings its own library.
SOURCES = {
    "kafka": "sources.kafka.Kafka",
    "file": "sources.follow.File",
    "http": "sources.pushed.http.Http",
    "stdin": "sources.pushed.stdin.Stdin",
    "prometheus": "sources.prometheus.Prometheus",
}
SINKS = {
    "stdout": "sinks.stdout.Stdout",
    "file": "sinks.file.File",
    "webhook": "sinks.webhook.Webhook",
    "slack": "sinks.slack.Slack",
    "pagerduty": "sinks.pagerduty.PagerDuty",
    "alertmanager": "sinks.alertmanager.Alertmanager",
    "apprise": "sinks.apprise.Apprise",
    "kafka": "sinks.kafka.Kafka",
}

_VARIABLE = re.compile(r"\$\$\{|\$\{(?!\d)(\w+)(?::-([^}]*))?\}")  # ${1} is PromQL's


def make_sources(config: Config) -> Merged:
    """Each topic of a list is a source of its own."""
    if not config.sources:
        raise InputError(f"the config needs a `source`, whose type is one of {', '.join(SOURCES)}")
    sources: list[Source] = []
    for number, (kind, given) in enumerate(_named(config.sources)):
        with _within(f"source.{number}" if isinstance(config.source, list) else "source"):
            for settings in _completed(kind, given, config):
                source: Source = _make(SOURCES, Source, settings)
                if any(other.describe() == source.describe() for other in sources):
                    raise InputError(f"{source.describe()} is named twice, so its rows would count twice")
                if any(other.constants == source.constants for other in sources):
                    raise InputError(f"two sources are called {source.name!r}; give each a name of its own")
                sources.append(source)
    return Merged(sources)


def make_source(config: Config, user: str = "this command") -> Source:
    source, *others = make_sources(config).sources
    if others:
        raise InputError(f"source: {user} reads one source with one topic, and no list of them")
    return source


def _completed(kind: str, given: dict[str, Any], config: Config) -> list[dict[str, Any]]:
    if kind == "kafka" and isinstance(topics := given.get("topic"), list) and topics:
        return [given | {"topic": topic} for topic in topics]
    if kind in ("http", "stdin"):
        given = given | {"folder": state_folder(config)}
    if kind == "prometheus":
        return [given | {"keys": list(_keys(config, *queries_of(given)))}]
    return [{"encoding": config.encoding} | given if kind in ("file", "stdin") else given]


def _keys(config: Config, queries: Collection[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The labels by which monitors tell a query's series apart, where they neither merge nor pick rows."""
    for own in config.monitors:
        merges = own.every and not own.counter  # two counters' readings in turn give no increase
        has_plain_key = {LABELS, *config.derive}.isdisjoint(own.key)
        if has_plain_key and not (merges or own.where or config.where or own.alert.each):
            key = tuple(name for name in own.key if name != "_source")
            yield from ((name, key) for name in own.value if name in queries)


def make_sinks(config: Config, only: Collection[str] | None = None) -> list[Sink]:
    """Standard output, if none is named."""
    sinks: dict[str, Sink] = {}
    for number, (kind, given) in enumerate(_named(config.sinks or [{"type": "stdout"}])):
        if only is not None and kind not in only:
            continue
        with _within(f"sinks.{number}"):
            sink: Sink = _make(SINKS, Sink, given)
            if sinks.setdefault(sink.name, sink) is not sink:
                raise InputError(f"two sinks are called {sink.name!r}; give each a name of its own")
            routing.check_route(sink, config.monitors)
            sink.check(samples([monitor for monitor in config.monitors if sink.watches(monitor.name)]))
    return list(sinks.values())


def state_folder(config: Config) -> Path:
    with _within("state"):
        return Path(_expanded(str(config.state or "state"))).expanduser()


def history_paths(config: Config) -> list[Path]:
    if "-" in config.history:
        raise InputError("name files or folders, and not standard input")
    return [Path(name).expanduser() for name in _expanded(list(config.history))]


def spark_settings(config: Config) -> SparkConfig:
    with _within("spark"):
        given = config.spark.model_dump(include={"checkpoint", "options"})
        return config.spark.model_copy(update=_expanded(given))


def metrics_address(config: Config) -> tuple[str, int] | None:
    with _within("metrics"):
        return parse_address(address) if (address := _expanded(config.metrics)) else None


def console_settings(config: Config) -> ConsoleConfig:
    given = config.console
    with _within("console"):
        token, url = _expanded([given.token and given.token.get_secret_value(), given.url])
        if token is not None and not fits_a_header(str(token or "")):
            raise InputError("the token must not be empty, and only ASCII can be sent in a header")
        if url and not re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d+)?(/[\w.~%/-]*)?", url):
            raise InputError("write the url like https://anomaly.example.com, with no password or query")
    return ConsoleConfig(token=token, url=url or None, disk=given.disk)


@contextmanager
def open_console(config: Config) -> Iterator["Console"]:
    """Takes the `metrics` address. The state folder's lock must be held."""
    from stream_anomaly.console.address import listening
    from stream_anomaly.console.server import Console

    with listening(metrics_address(config), folder := state_folder(config)) as listener:
        yield Console(console_settings(config), folder, listener)


def console_client(config: Config) -> "Client":
    from stream_anomaly.console.client import Client

    return Client(console_settings(config), state_folder(config))


def _named(connectors: Iterable[dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each one's type and settings. Nameless ones are called file, file-2 and so on."""
    seen: Counter[str] = Counter()
    for given in connectors:
        kind = str(given.get("type"))
        seen[kind] += "name" not in given
        yield kind, {"name": kind if seen[kind] == 1 else f"{kind}-{seen[kind]}", **given}


def _make(kinds: Mapping[str, str], base: type, given: Mapping[str, Any]) -> Any:
    settings = _expanded(dict(given))
    if is_plugin(kind := str(settings.pop("type", ""))):
        return load_plugin(kind, base).parse(settings)
    if kind not in kinds:
        raise InputError(
            f"{f'unknown type {kind!r}' if kind else 'it needs a `type`'}; {suggest(kind, kinds)}"
        )
    module, _, name = kinds[kind].rpartition(".")
    return getattr(import_module(f"stream_anomaly_connectors.{module}"), name).parse(settings)


def _expanded(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: _expanded(value) for name, value in given.items()}
    if isinstance(given, list):
        return [_expanded(value) for value in given]
    return _VARIABLE.sub(_look_up, given) if isinstance(given, str) else given


def _look_up(found: re.Match[str]) -> str:
    name, default = found.groups()
    if name is None:
        return "${"
    if not os.environ.get(name) and default is None:
        raise InputError(f"the environment variable {name} is not set, or empty")
    return os.environ.get(name) or default


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
