"""Finds tensors that are a function of each value of another, however the model spells it."""

from .graph import IDENTITY, Function
from .operators.elementwise import ARITHMETIC, CLAMPS, DELICATE, FUNCTIONS, function_of
from .operators.node import Data, Node

Chain = tuple[str, Function]
"""The tensor at the start, and the function."""


def extend(chains: dict[str, Chain], node: Node, names: list[str]) -> Chain | None:
    """The chain that ends in the node's result, if any. ``names`` are those of its inputs."""
    if (
        node.op not in (*CLAMPS, *FUNCTIONS, *DELICATE, *ARITHMETIC)
        or node.result.dtype.kind != "f"
    ):
        return None
    inputs = zip(names, node.inputs, strict=True)
    varying = {n: chains.get(n, (n, IDENTITY)) for n, value in inputs if isinstance(value, Data)}
    starts = {start for start, _ in varying.values()}
    constants = (
        value for value in node.inputs if value is not None and not isinstance(value, Data)
    )
    if len(starts) > 1 or any(value.size > 1 for value in constants):
        return None
    if node.op not in CLAMPS:
        parts = [varying[name][1] if name in varying else None for name in names]
        return starts.pop(), function_of(node, parts)
    if any(name in varying for name in names[1:]):
        return None
    start, before = varying[names[0]]
    return start, before.then(function_of(node, []))
