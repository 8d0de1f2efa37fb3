"""The SQL of `where` and `derive`: single expressions, in a DuckDB that can reach only the rows."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, product
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from stream_anomaly.arrays import whole
from stream_anomaly.errors import InputError

Node = dict[str, Any]

_SANDBOX: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "memory_limit": "1GB",
    "threads": 1,
}
_SETTINGS = {"current_setting", "getenv", "getvariable"}
_JOIN_TEXT = {"||", "concat", "concat_ws"}
_WANT_TEXT = _JOIN_TEXT | {"hash", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"}
_FOR_TEXT = (pa.string(), pa.float64(), pa.int64(), pa.timestamp("us", "UTC"), pa.bool_())
_FITS_A_FLOAT = re.compile("double|float|real|decimal|numeric|^int", re.IGNORECASE)
_MOST_TYPINGS = 200
_ONE_ROW = "it can only use the columns of one row"
_ONE_EXPRESSION = "it must be one expression, such as status >= 500"
LONGEST_EXPRESSION = 100_000


class Use(NamedTuple):
    """A column, and the type that an expression reads it as."""

    column: str
    kind: pa.DataType


class Expression(NamedTuple):
    source: str
    sql: str  # in which the uses are named c0, c1, ...
    uses: list[Use]
    kind: pa.DataType


class Sql:
    """A column of text has no one type: `InvoiceNo LIKE 'C%'` wants text of it and `InvoiceNo > 5` numbers.

    So each mention of a column gets the type that its place in the expression calls for. The column's own
    type, as guessed from a sample, only decides where several would do.
    """

    def __init__(self, timezone: str) -> None:
        self._database = duckdb.connect(config=_SANDBOX)
        self._database.execute(f"SET TimeZone = {_literal(timezone)}").fetchall()
        self._database.execute(
            "SET python_enable_replacements = false; SET lock_configuration = true"
        ).fetchall()
        self._uses: dict[Use, str] = {}
        self._blank = self._parse("1")

    def compile(self, source: str, look_up: Callable[[str], Use], condition: bool = False) -> Expression:
        """`look_up` gives the column that a name means, with its likeliest type."""
        try:
            statement = self._parse(source)
            tree = statement["statements"][0]["node"]["select_list"][0]
            if self._statement(tree) != self._statement(tree, statement) or tree.get("alias"):
                raise InputError(_ONE_EXPRESSION)
            if condition:
                tree = self._call("if", tree, self._tree("true"), self._tree("false"))
            tree = self._call("coalesce", tree)  # so that a lone column, too, has a parent to type it
            needs: list[Use] = []
            self._type(tree, look_up, needs, frozenset())
            sql = f"TRY({self._text(tree)})"
            return Expression(source, sql, needs, self._kind(sql, needs))
        except (duckdb.Error, RecursionError) as error:
            raise InputError(f"cannot use the SQL {source[:200]!r}: {_cause(error)}") from None
        except InputError as error:
            error.args = (f"in the SQL {source[:200]!r}: {error}",)
            raise

    def run(
        self, expressions: Sequence[Expression], read: Callable[[Use], pa.Array], rows: int
    ) -> list[pa.Array]:
        uses = dict.fromkeys(use for each in expressions for use in each.uses)
        columns = {use: read(use) for use in uses}
        try:
            table = self._select(", ".join(each.sql for each in expressions), columns, rows)
            return [whole(column) for column in table.columns]
        except duckdb.Error as error:
            sources = "; ".join(each.source for each in expressions)
            raise InputError(f"cannot run the SQL {sources[:200]!r}: {_cause(error)}") from None

    def strptime(self, text: pa.Array, pattern: str) -> pa.Array:
        """Timestamps, with a zone if the pattern has one; null where a cell doesn't fit."""
        rows = self._database.from_arrow(pa.table({"cell": text}))
        patterns = ", ".join(map(_literal, dict.fromkeys([pattern, pattern.replace("%z", "Z")])))
        try:
            return whole(rows.project(f"try_strptime(cell, [{patterns}])").to_arrow_table()[0])
        except duckdb.Error as error:
            raise InputError(f"{pattern!r} is no time format: {_cause(error)}") from None

    def _type(
        self, node: Node, look_up: Callable[[str], Use], needs: list[Use], local: frozenset[str]
    ) -> None:
        """Replaces the columns under `node` by uses, from the leaves up."""
        name = node.get("function_name", node["type"])
        if node["class"] in ("SUBQUERY", "WINDOW", "STAR", "PARAMETER") or name in _SETTINGS:
            raise InputError(_ONE_ROW)
        if node["class"] == "LAMBDA":
            parameters = [node["lhs"], *_children(node["lhs"])]
            local |= {part["column_names"][0] for part in parameters if "column_names" in part}
        mentions = []
        for child in _children(node):
            if child["class"] != "COLUMN_REF":
                self._type(child, look_up, needs, local)
            elif child["column_names"][0] not in local:
                mentions.append((child, look_up(".".join(child["column_names"]))))
        typings = product(*(self._choices(use, node) for _, use in mentions))
        first = next(typings)
        for typing in (first, *islice(typings, _MOST_TYPINGS), first) if mentions else ():
            for (mention, _), use in zip(mentions, typing, strict=True):
                mention["column_names"] = [self._uses.setdefault(use, f"c{len(self._uses)}")]
            if self._binds(node, [*needs, *typing]):
                break
        needs += typing if mentions else ()
        if name == "//":  # all numbers are floats here, and for floats DuckDB's // keeps the fraction
            node.update(self._call("trunc", dict(node)))

    def _choices(self, use: Use, parent: Node) -> list[Use]:
        name = str(parent.get("function_name", parent["type"]))
        if use.kind not in (pa.string(), pa.float64()):
            joined = pa.types.is_timestamp(use.kind) and name in _JOIN_TEXT
            return [Use(use.column, pa.string())] if joined else [use, Use(use.column, pa.string())]
        literals = [child["literal"] for child in _children(parent) if "literal" in child]
        kinds = {literal["kind"] for literal in literals} if parent["class"] != "FUNCTION" else set()
        ordering = any(word in name for word in ("THAN", "BETWEEN"))
        if parent["class"] == "CAST":
            to_number = _FITS_A_FLOAT.search(parent["type_expr"]["type_name"])
            first = pa.float64() if to_number else pa.string()
        elif name in _WANT_TEXT or ("STRING" in kinds and not ordering):
            first = pa.string()
        elif kinds - {"STRING", "NULL", "BOOLEAN"} or name in ("+", "-", "*", "/", "//", "%"):
            first = pa.float64()
        else:
            first = use.kind
        return [Use(use.column, kind) for kind in dict.fromkeys((first, *_FOR_TEXT))]

    def _binds(self, node: Node, uses: list[Use]) -> bool:
        try:
            self._kind(self._text(node), uses)
        except duckdb.Error:
            return False
        return True

    def _kind(self, sql: str, uses: list[Use]) -> pa.DataType:
        return self._select(sql, {use: pa.nulls(0, use.kind) for use in uses}, 0).schema[0].type

    def _select(self, sql: str, columns: Mapping[Use, pa.Array], rows: int) -> pa.Table:
        named = {self._uses[use]: column for use, column in columns.items()}
        table = pa.table(named or {"nothing": pa.nulls(rows)})
        return self._database.from_arrow(table).project(sql).to_arrow_table()

    def _parse(self, source: str) -> Node:
        if len(source) > LONGEST_EXPRESSION:
            raise InputError(f"it is longer than {LONGEST_EXPRESSION:,} characters")
        query = f"SELECT json_serialize_sql({_literal('SELECT ' + source)})"
        statement: Node = json.loads(self._database.execute(query).fetchall()[0][0])
        if statement["error"]:
            raise InputError(" ".join(statement["error_message"].split()))
        if not statement["statements"][0]["node"].get("select_list"):
            raise InputError(_ONE_EXPRESSION)
        return statement

    def _tree(self, source: str) -> Node:
        tree: Node = self._parse(source)["statements"][0]["node"]["select_list"][0]
        return tree

    def _call(self, function: str, *arguments: Node) -> Node:
        call = self._tree(f"{function}({', '.join('0' * len(arguments))})")
        for slot, argument in zip(list(_children(call)), arguments, strict=True):
            slot.clear()
            slot.update(argument)
        return call

    def _statement(self, tree: Node, statement: Node | None = None) -> str:
        if statement is None:
            statement = self._blank
            statement["statements"][0]["node"]["select_list"] = [tree]
        query = f"SELECT json_deserialize_sql({_literal(json.dumps(statement))})"
        return str(self._database.execute(query).fetchall()[0][0])

    def _text(self, tree: Node) -> str:
        return self._statement(tree).removeprefix("SELECT ")


def _children(node: Node | list[Any]) -> Iterator[Node]:
    for part in node.values() if isinstance(node, dict) else node:
        if isinstance(part, dict) and "class" in part:
            yield part
        elif isinstance(part, dict | list):
            yield from _children(part)


def _literal(text: str) -> str:
    """A query's parameters would make DuckDB import pandas."""
    return "'" + text.replace("'", "''") + "'"


def _cause(error: Exception) -> str:
    cause = str(error).split("\n")[0].split("Error: ", 1)[-1]
    return _ONE_ROW if "TRY" in cause else cause  # TRY() refuses aggregates and volatile functions
