"""Imports run one way, wherever in a file they stand."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
    for root in (ROOT, ROOT / "connectors")
    for path in root.glob("stream_anomaly*/**/*.py")
}
LAYERS = [
    "ui.plots",
    "batch",
    "online",
    "parsing",
    "eventtime",
    "engine",
    "state",
    "alerting",
    "console",
    "runners",
    "ui.report",
    "cli",
]


def imports(module):
    nodes = [
        node for node in ast.walk(ast.parse(FILES[module].read_bytes())) if isinstance(node, ast.ImportFrom)
    ]
    named = {(node.module, f"{node.module}.{name.name}") for node in nodes for name in node.names}
    return {inner if inner in FILES else outer for outer, inner in named} & FILES.keys()


def layers(modules):
    return [
        place
        for place, name in enumerate(LAYERS)
        for own in modules
        if f"{own}.".startswith(f"stream_anomaly.{name}.")
    ]


def test_there_is_no_cycle():
    order = TopologicalSorter({module: imports(module) for module in FILES}).static_order()
    assert len(list(order)) == len(FILES) > 100


def test_a_folder_imports_only_from_those_below_it():
    upwards = [
        module
        for module in FILES
        for own in layers([module])
        if max(layers(imports(module)), default=0) > own
    ]
    assert not upwards


def test_connectors_know_only_the_cores_data_types():
    assert not layers({other for module in FILES if "connectors" in module for other in imports(module)})
