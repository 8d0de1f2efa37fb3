"""A request's body from the user's template, in which each value is escaped for the place where it lands."""

import html
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Self
from urllib.parse import quote_plus

import jinja2
import msgspec
from jinja2 import meta, nodes
from jinja2.visitor import NodeTransformer

from stream_anomaly.alert import LABELS, Alert
from stream_anomaly.errors import InputError, suggest
from stream_anomaly_connectors.sinks import sandbox

_MAPPINGS = ("labels", "annotations", "row", "contributions")
_ESCAPES: dict[str, Callable[[str], str]] = {
    "urlencoded": quote_plus,
    "xml": html.escape,
    "html": html.escape,
}
_TAG = re.compile(r"(\{\{.*?\}\}|\{%.*?%\})", re.DOTALL)


class _Raw(str):
    """What `safe` gives."""


class _Json(str):
    """What `tojson` gives."""


class _Placeholder(str):
    """Carries a value out of Jinja as it is, to be escaped once the text before it is known."""

    value: Any

    def __str__(self) -> Self:
        return self


class Template:
    def __init__(self, source: str, content_type: str) -> None:
        self._is_json = "json" in content_type
        self._escape = next((own for kind, own in _ESCAPES.items() if kind in content_type), str)
        filters = {
            "safe": lambda value: _Raw(_as_text(value)),
            "tojson": lambda value: _Json(_as_json(value)),
        }
        environment = sandbox.Sandbox(_placeholder, filters)
        try:
            self._tree = environment.parse(source)
            for node in self._tree.find_all(nodes.Filter):
                _require(node.name, environment.filters.keys() - {"bounded", "each"}, "filter")
            for name in sorted(meta.find_undeclared_variables(self._tree)):
                _require(name, [*Alert.__struct_fields__, "alert"], "field")
            self._template = environment.compiled(_Commas().visit(environment.parse(source)))
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"template: line {error.lineno}: {error.message}") from None

    def render(self, alert: Alert) -> bytes:
        """Raises ValueError. It quotes neither the template nor the body, which may hold a secret."""
        fields = msgspec.structs.asdict(alert) | {name: getattr(alert, name) or {} for name in _MAPPINGS}
        fields["causes"] = alert.causes or []
        body = bytearray()
        try:
            for text in self._escaped(sandbox.pieces(self._template, fields | {"alert": fields})):
                body += text.encode()
                sandbox.check_size(len(body))
            if self._is_json:
                msgspec.json.decode(body)
        except msgspec.DecodeError as error:
            raise ValueError(f"{error}; for another format, set the header Content-Type") from None
        except Exception as error:
            is_plain = isinstance(error, jinja2.TemplateError | TypeError | ArithmeticError)
            raise ValueError(str(error) if is_plain else type(error).__name__) from None
        return bytes(body)

    def check(self, samples: Sequence[Alert]) -> None:
        self._check_names(samples)
        for alert in samples:
            try:
                self.render(alert)
            except ValueError as error:
                lacks = ", whose figures are null" if alert.value is None else ""
                which = f"a {alert.status} {alert.kind} alert of {alert.monitor}{lacks}"
                raise InputError(f"template: fails on {which}: {error}") from None

    def _check_names(self, samples: Sequence[Alert]) -> None:
        """A missing name is null when an alert is sent, so a misspelt one has to show now, in any branch."""
        known = {name: {key for alert in samples for key in getattr(alert, name) or ()} for name in _MAPPINGS}
        known["labels"].update(*(cause["labels"] for alert in samples for cause in alert.causes or ()))
        own = {getattr(pair.key, "value", "") for pair in self._tree.find_all(nodes.Pair)}
        anywhere = {*Alert.__struct_fields__, "share", *sandbox.OF_LOOPS, *own}.union(*known.values())
        for node in self._tree.find_all((nodes.Getattr, nodes.Getitem)):
            assert isinstance(node, nodes.Getattr | nodes.Getitem)
            if (name := _name_of(node)) and name not in sandbox.METHODS:
                if (within := _name_of(node.node)) == "labels" and LABELS in known[within]:
                    continue  # only the data knows them
                _require(
                    name, known.get(within, anywhere), f"name in {within}" if within in known else "field"
                )

    def _escaped(self, pieces: Iterator[str]) -> Iterator[str]:
        """In JSON, a value between quotes becomes a part of that text, and any other a value of its own."""
        is_quoted = False
        for piece in pieces:
            value = piece.value if isinstance(piece, _Placeholder) else _Raw(piece)
            if isinstance(value, _Raw):
                is_quoted ^= re.sub(r"\\.", "", value).count('"') % 2 == 1
                yield value
            elif not self._is_json:
                yield self._escape(_as_text(value))
            elif is_quoted:
                yield _as_json(_as_text(value))[1:-1]
            else:
                yield value if isinstance(value, _Json) else _as_json(value)


def as_source(given: Any) -> str:
    """The JSON text of a template that is written as YAML. Quotes within its tags stay as they are."""
    if isinstance(given, Mapping):
        return f"{{ {', '.join(f'{as_source(str(key))}: {as_source(own)}' for key, own in given.items())} }}"
    if isinstance(given, list):
        return f"[{', '.join(map(as_source, given))}]"
    if isinstance(given, str):
        parts = (own if odd % 2 else _as_json(own)[1:-1] for odd, own in enumerate(_TAG.split(given)))
        return f'"{"".join(parts)}"'
    return _as_json(given)


class _Commas(NodeTransformer):
    """Takes `{{ "," if not loop.last }}` as a part of the template's own text."""

    def visit_CondExpr(self, node: nodes.CondExpr) -> nodes.Node:
        texts = [str(getattr(own, "value", "?")).strip() for own in (node.expr1, node.expr2) if own]
        return sandbox.filtered(node, "safe") if set(texts) - {""} == {","} else self.generic_visit(node)


@jinja2.pass_context  # or Jinja would call it on constants while it compiles, and keep only the text
def _placeholder(_: Any, value: Any) -> str:
    placeholder = _Placeholder()
    placeholder.value = value
    return placeholder


def _as_json(value: Any) -> str:
    return json.dumps(
        value, ensure_ascii=False, default=lambda own: None if sandbox.is_missing(own) else [*own]
    )


def _as_text(value: Any) -> str:
    return "" if sandbox.is_missing(value) else value if isinstance(value, str) else _as_json(value)


def _name_of(node: nodes.Node) -> str:
    name = getattr(node.arg, "value", "") if isinstance(node, nodes.Getitem) else getattr(node, "attr", "")
    return node.name if isinstance(node, nodes.Name) else name if isinstance(name, str) else ""


def _require(name: str, known: Collection[str], what: str) -> None:
    if name not in known:
        hint = suggest(name, sorted(map(str, known))) if known else "the sink's monitors have none"
        raise InputError(f"template: unknown {what}: {name!r}; {hint}")
