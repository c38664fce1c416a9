"""How each ONNX operator becomes layers, or another view of maps that exist."""

from collections import defaultdict

from . import elementwise, layout, linear, padding, pooling, resizing
from .node import OPERATORS

__all__ = [
    "OPERATORS",
    "elementwise",
    "layout",
    "linear",
    "padding",
    "pooling",
    "resizing",
    "table",
]


def table() -> str:
    """The operators in Markdown, as docs/operators.md has them."""
    alike = defaultdict(list)
    for op in sorted(OPERATORS):
        alike[OPERATORS[op].limits, OPERATORS[op].lower.__module__].append(f"`{op}`")
    modules = [x.__name__ for x in (linear, pooling, resizing, padding, elementwise, layout)]
    rows = sorted(alike.items(), key=lambda row: modules.index(row[0][1]))
    lines = (f"| {', '.join(ops)} | {limits} |" for (limits, _), ops in rows)
    return "\n".join(["| operator | limits |", "|---|---|", *lines])
