"""From a traced model to the graph that runs on the device, and what the host does around it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cnnc.hw.errors import BadInput

from .graph import FloatLayer, Graph
from .maps import Map, Port, View, channels_first, channels_last
from .onnx_file import Trace
from .partition import Partition


@dataclass(frozen=True)
class HostNode:
    name: str
    op: str
    reason: str
    """Empty if it is there only because of another node."""


@dataclass(frozen=True, eq=False)
class Interface:
    """Everything around the device graph. ``tail`` is an ONNX model, or empty if none is needed."""

    input: Port
    results: tuple[Port, ...]
    tail: bytes
    host_nodes: tuple[HostNode, ...]
    outputs: tuple[str, ...]
    macs: int


def _layouts(trace: Trace) -> Iterator[View]:
    """The maps that the input might be: of its own shape, or that of the first convolution."""
    shape = trace.values[trace.input].shape
    sizes = [
        (1, 1, *shape[1:])[-3:] if len(shape) <= 4 else (np.prod(shape[1:-2]).item(), *shape[-2:])
    ]
    if len(shape) == 3:
        sizes.append((shape[1], 1, shape[2]))
    convolved = (n.input[0] for n in trace.model.graph.node if n.op_type == "Conv")
    first = trace.values[next(convolved, trace.input)]
    if first.ndim == 4 and first.size == np.prod(shape):
        channels, height, width = first.shape[1:]
        sizes += [(channels, height, width), (height, width, channels)]
    views = [
        View(map, order(map).reshape(shape))
        for a, b, c in sizes
        for map, order in (
            (Map(trace.input, a, b, c), channels_last),
            (Map(trace.input, b, c, a), channels_first),
        )
    ]
    yield from {(view.map, view.index.tobytes()): view for view in views}.values()


def _merit(guess: Partition) -> tuple[int, int, bool, int]:
    image = guess.input.index.ndim > 2 and guess.input.map.channels in (1, 3)
    return sum(layer.macs for layer in guess.layers), -len(guess.steps), image, len(guess.data)


def lower(trace: Trace) -> tuple[Graph[FloatLayer], Interface]:
    best = max((Partition(trace, view) for view in _layouts(trace)), key=_merit)
    names = [output.name for output in trace.model.graph.output]
    fed, tail = best.host_part(names, exact_input=True)
    results = tuple(best.port(name) for name in fed if name != trace.input)
    host_nodes = tuple(
        HostNode(
            node.name or name,
            node.op_type,
            next(filter(None, map(best.reasons.get, node.output)), ""),
        )
        for name, node in best.host_nodes.items()
    )
    outputs = tuple(dict.fromkeys(result.view.map for result in results))
    graph = Graph(best.input.map, tuple(best.layers), outputs, tuple(best.steps)).pruned()
    if not graph.layers:
        causes = [f"  {n.op} {n.name!r}: {n.reason}" for n in host_nodes if n.reason]
        raise BadInput("\n".join(["no part of the model can run on the device", *causes]))
    if broken := [x.name for x in graph.layers if not np.isfinite(x.weights.sum() + x.bias.sum())]:
        raise BadInput(
            f"weights are NaN or infinite in {', '.join(broken)}; export the model again"
        )
    return graph, Interface(
        best.port(trace.input), results, tail, host_nodes, tuple(names), best.macs
    )
