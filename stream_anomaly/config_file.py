"""Reads a config's YAML, and lays flags or keyword arguments over it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from stream_anomaly.config import AlertRules, Config
from stream_anomaly.errors import InputError


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would drop the first. Labels such as 007, and dates, stay text."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        names = [key.value for key, _ in node.value]
        for position, (key, value) in enumerate(node.value):
            if key.value in ("labels", "annotations") and isinstance(value, yaml.MappingNode):
                for _, given in value.value:
                    _keep_as_text(given)
            elif value.tag.endswith(":timestamp"):
                _keep_as_text(value)
            if key.value in names[:position]:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                )
        return node


def _keep_as_text(node: yaml.Node) -> None:
    for own in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        if isinstance(own, yaml.ScalarNode):
            own.tag = "tag:yaml.org,2002:str"


def read_config(path: Path) -> dict[str, Any]:
    """The file's content, not yet checked."""
    try:
        content = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        # PyYAML's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        cause = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else "not YAML text"
        raise InputError(f"{path}: {cause}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: a config is a YAML mapping, with keys such as `source` and `monitors`")
    return content


def load_config(path: Path) -> Config:
    return Config.parse(read_config(path))


def overlay(content: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """A config's content with options laid over it. Those that are a monitor's go to every monitor."""
    given = {name: option for name, option in options.items() if option is not None}
    top = {name: given.pop(name) for name in Config.model_fields if name in given}
    if "silences" in top:
        given["silences"] = ()  # they take the place of the monitors' own too
    if rules := {name: given.pop(name) for name in AlertRules.model_fields if name in given}:
        given = _merge(given, {"alert": rules})
    merged = _merge(content, top)
    if given and isinstance(monitors := merged.get("monitors") or [{}], list):
        merged["monitors"] = [
            _merge(monitor, given) if isinstance(monitor, Mapping) else monitor for monitor in monitors
        ]
    return merged


def _merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**under, **over}
    for name in under.keys() & over.keys():
        old, new = under[name], over[name]
        if name == "detector" and isinstance(old, str):
            old = {"type": old}
        # One detector's parameters mean nothing to another.
        if (
            isinstance(old, Mapping)
            and isinstance(new, Mapping)
            and new.get("type") in (None, old.get("type"))
        ):
            merged[name] = {**old, **new}
    return merged
