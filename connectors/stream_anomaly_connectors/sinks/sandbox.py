"""Jinja, narrowed to what a message needs, with limits on time and size.

Jinja's own sandbox keeps a template from Python's internals, but not from running for ever or filling memory.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sized
from contextvars import ContextVar
from functools import wraps
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

MOST_BYTES = 256_000
_MOST_SECONDS = 1  # of the thread's own CPU time, so a busy machine fails no template

METHODS = {"get", "items", "keys", "values", "lower", "upper", "split", "strip", "startswith", "endswith"}
OF_LOOPS = {"first", "last", "index", "index0", "length"}
_FILTERS = """abs capitalize dictsort escape first float format int items join last length list lower map
    max min reject rejectattr replace reverse round select selectattr sort string sum title trim truncate
    unique upper urlencode"""
_STATEMENTS = (nodes.Output, nodes.If, nodes.For, nodes.Assign)

_deadline = ContextVar[float]("deadline")


class Sandbox(ImmutableSandboxedEnvironment):
    """What is missing or null passes through filters, so a template for anomalies fits all alerts."""

    intercepted_binops = frozenset(("*", "**", "%"))

    def __init__(self, finalize: Callable[..., str], filters: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__(undefined=jinja2.ChainableUndefined, finalize=finalize, optimized=False)
        self.globals.clear()
        self.filters = {name: _guarded(name, self.filters[name]) for name in _FILTERS.split()}
        self.filters |= {"default": _default, "bounded": _bounded, "each": _each, **filters}

    def compiled(self, tree: nodes.Template) -> jinja2.Template:
        for node in tree.find_all(nodes.Stmt):
            if not isinstance(node, _STATEMENTS) or getattr(node, "recursive", False):
                raise jinja2.TemplateSyntaxError(
                    "the only tags are if, for and `set name = ...`", node.lineno
                )
        return self.from_string(_Bounds().visit(tree).set_environment(self))

    def getitem(self, obj: Any, argument: Any) -> Any:
        try:
            return obj[argument]
        except (LookupError, TypeError):
            return self.undefined(obj=obj, name=argument)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """A label may be called `values`, so keys come before methods."""
        is_key = isinstance(obj, dict) and attribute in obj
        if not is_key and attribute in (OF_LOOPS if isinstance(obj, LoopContext) else METHODS):
            return super().getattr(obj, attribute)
        return self.getitem(obj, attribute)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            return self.filters["format"](left, *(right if isinstance(right, tuple) else [right]))
        if isinstance(left, Sized) or isinstance(right, Sized):
            raise SecurityError(f"{operator} takes two numbers")
        return super().call_binop(context, operator, float(left) if operator == "**" else left, right)


def pieces(template: jinja2.Template, values: Mapping[str, Any]) -> Iterator[str]:
    _deadline.set(time.thread_time() + _MOST_SECONDS)
    return template.generate(values)


def check_size(size: float) -> None:
    if size > MOST_BYTES:
        raise SecurityError(f"it makes more than {MOST_BYTES // 1000} KB")


class _Bounds(NodeTransformer):
    """Checks the limits at each turn of a loop, and on each value that can be larger than its parts."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = filtered(node.iter, "each")
        grows = isinstance(node, nodes.Filter | nodes.Concat | nodes.BinExpr | nodes.List | nodes.Dict)
        is_tuple = isinstance(node, nodes.Tuple) and node.ctx == "load"
        return filtered(node, "bounded") if grows or is_tuple else node


def filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _bounded(value: Any) -> Any:
    if time.thread_time() > _deadline.get():
        raise SecurityError(f"it takes more than {_MOST_SECONDS} s")
    value = list(value) if isinstance(value, Iterator) else value
    check_size(len(str(value)))
    return value


def _each(values: Any) -> Iterator[Any]:
    return map(_bounded, values or ())


def _default(value: Any, otherwise: Any = "", boolean: bool = False) -> Any:
    return otherwise if is_missing(value) or (boolean and not value) else value


def is_missing(value: Any) -> bool:
    return value is None or isinstance(value, jinja2.Undefined)


def _guarded(name: str, apply: Callable[..., Any]) -> Callable[..., Any]:
    first = hasattr(apply, "jinja_pass_arg")  # Jinja hands some filters its context before the value

    @wraps(apply)
    def guarded(*given: Any, **named: Any) -> Any:
        value, *others = (*given[first:], *named.values())
        if is_missing(value) or (name == "format" and any(map(is_missing, others))):
            return None
        if name in ("join", "replace"):
            check_size(len(str(value)) * max((len(str(own)) for own in others), default=0) / 20)
        if name == "format" and re.search(r"%(\(\w*\))?[-#0 +.\d]*(\*|\d{3})", value):
            raise SecurityError("a format's width has at most two digits")
        if name == "round" and any(isinstance(own, int) and abs(own) > 99 for own in others):
            raise SecurityError("a precision has at most two digits")
        return apply(*given, **named)

    return guarded
