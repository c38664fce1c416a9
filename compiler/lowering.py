"""From a traced model to the graph that runs on the device, and what the host does around it."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx

from .graph import FloatLayer, Graph
from .host import HostStep
from .maps import Map, Port, View, channels_first, channels_last
from .operators.linear import flat_map
from .partition import Partition
from .problems import refuse
from .tracing import Trace, fits_bytes


@dataclass(frozen=True)
class HostNode:
    name: str
    op: str
    reason: str
    """Empty if it is there only because of another node."""
    macs: int = 0
    link_bytes: int = 0
    """In mid-graph, what goes to the host and back for it in each frame."""


@dataclass(frozen=True, eq=False)
class Interface:
    """Everything around the device graph. ``tail`` is an ONNX model, or empty if none is needed."""

    input: Port
    results: tuple[Port, ...]
    tail: bytes
    host_nodes: tuple[HostNode, ...]
    outputs: tuple[str, ...]
    macs: int
    other_inputs: tuple[Port, ...] = ()
    framed: int = 1
    """How many of the inputs, from the first, the device reads."""
    batch: int = 1
    """The model's own, where it is run a sample at a time."""

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self.input, *self.other_inputs

    def frame(self, feeds: Mapping[str, np.ndarray]) -> np.ndarray:
        """The float map of one sample: the input's own, or those of several end to end."""
        maps = [port.values(feeds[port.name]) for port in self.inputs[: self.framed]]
        if len(maps) > 1:
            return np.concatenate(maps, axis=None)[None, None]
        return maps[0] if maps else np.zeros(self.input.view.map.shape, np.float32)


def _layouts(trace: Trace, name: str) -> list[View]:
    """The maps that an input might be: of its own shape, or that of the first convolution."""
    shape = trace.values[name].shape
    own = shape[1:] if shape[:1] == (1,) else shape
    sizes = [(1, 1, 1, *own)[-3:] if len(own) <= 3 else (math.prod(own[:-2]), *own[-2:])]
    if len(own) == 1:
        sizes = [flat_map(name, own).shape]
    if len(own) == 2:
        sizes.append((own[0], 1, own[1]))
    convolved = (n.input[0] for n in trace.model.graph.node if n.op_type == "Conv")
    first = trace.values.get(next(convolved, name))
    if (
        first is not None
        and first.shape[:1] == (1,)
        and (first.ndim, first.size) == (4, math.prod(shape))
    ):
        channels, height, width = first.shape[1:]
        sizes += [(channels, height, width), (height, width, channels)]
    views = [
        View(map, order(map).reshape(shape))
        for a, b, c in sizes
        for map, order in (
            (Map(name, a, b, c), channels_last),
            (Map(name, b, c, a), channels_first),
        )
    ]
    return list({(view.map, view.index.tobytes()): view for view in views}.values())


def _merit(guess: Partition) -> tuple[int, ...]:
    return (
        sum(layer.macs for layer in guess.layers),
        bool(guess.layers),
        -len(guess.steps),
        -sum(layer.kinds == ("Slice",) for layer in guess.layers),
        sum(view.index.ndim > 2 and view.map.channels in (1, 3) for view in guess.inputs.values()),
        len(guess.data),
    )


def _best_partition(trace: Trace, on_host: Mapping[str, str]) -> Partition:
    """Inputs of one shape get one layout. Each shape's is chosen in turn."""
    layouts = {n: _layouts(trace, n) for n in trace.inputs if fits_bytes(trace.values[n])}
    alike = defaultdict(list)
    for name in layouts:
        alike[trace.values[name].shape].append(name)
    best = Partition(trace, {name: views[0] for name, views in layouts.items()}, on_host)
    for names in alike.values():
        for choice in range(1, len(layouts[names[0]])):
            views = {**best.inputs, **{name: layouts[name][choice] for name in names}}
            best = max(best, Partition(trace, views, on_host), key=_merit)
    return best


def _last_tables(best: Partition, graph: Graph[FloatLayer], interface: Interface) -> set[str]:
    """The tensors of functions whose results only the host's tail reads."""
    as_they_are = {port.view.map for port in interface.results if port.name in interface.outputs}
    read, made = graph.readers(), {layer.output for layer in graph.layers}
    starts = {
        best.chains[layer.output.name][0]
        for layer in graph.layers
        if layer.output in graph.outputs and layer.output not in as_they_are
        if layer.output.name in best.chains and layer.activation and not layer.activation.bounds
        if layer.sources[0] in made and read[layer.output] == read[layer.sources[0]] == 1
    }
    return {name for name, (start, _) in best.chains.items() if start in starts}


def _host_nodes(
    best: Partition, steps: tuple[HostStep, ...], tail: list[onnx.NodeProto]
) -> tuple[HostNode, ...]:
    def reason(node: onnx.NodeProto) -> str:
        return next(filter(None, map(best.reasons.get, node.output)), "")

    nodes, traffic = [], defaultdict[str, int](int)
    for step in steps:
        nodes += best.steps[step]
        for cause in sorted(best.steps[step], key=lambda node: not reason(node))[:1]:
            traffic[cause.output[0]] += sum(map.elements for map in (*step.sources, step.output))
    return tuple(
        HostNode(
            node.name or name, node.op_type, reason(node), best.macs.get(name, 0), traffic[name]
        )
        for name, node in {node.output[0]: node for node in (*nodes, *tail)}.items()
    )


def _framing(graph: Graph[FloatLayer], ports: list[Port]) -> Graph[FloatLayer]:
    """A graph has one input. Several share it, and the host takes them apart again."""
    if len(ports) == 1:
        return replace(graph, input=ports[0].view.map)
    *starts, end = np.cumsum([0, *(port.view.map.elements for port in ports)]).tolist()
    frame = Map("all inputs", 1, 1, end)
    steps = [
        HostStep((replace(port, view=View(frame, port.view.index + start)),), port, b"")
        for port, start in zip(ports, starts, strict=True)
    ]
    return replace(graph, input=frame, steps=(*steps, *graph.steps))


def lower(trace: Trace, on_host: Mapping[str, str]) -> tuple[Graph[FloatLayer], Interface]:
    """``on_host`` names tensors that the device is not to make, each with the reason."""
    best = _best_partition(trace, on_host)
    lowered = _assemble(trace, best)
    if names := _last_tables(best, *lowered):
        reasons = dict.fromkeys(names, "only the host reads it, which gets 16 bits without a table")
        return _assemble(trace, Partition(trace, best.inputs, {**on_host, **reasons}))
    return lowered


def _assemble(trace: Trace, best: Partition) -> tuple[Graph[FloatLayer], Interface]:
    names = [output.name for output in trace.model.graph.output]
    fed, tail_nodes, tail = best.host_part(names, exact_input=True)
    results = tuple(best.port(name) for name in fed if name not in trace.inputs)
    outputs = tuple(dict.fromkeys(result.view.map for result in results))
    ports = [
        Port(name, trace.values[name].dtype.name, best.inputs.get(name) or _layouts(trace, name)[0])
        for name in trace.inputs
    ]
    graph = Graph(ports[0].view.map, tuple(best.layers), outputs, tuple(best.steps)).pruned()
    broken = (x for x in graph.layers if not np.isfinite(x.weights.sum() + x.bias.sum()))
    refuse(
        [
            f"{x.kinds[0]} {x.name!r}: its weights are NaN or infinite; export the model again"
            for x in broken
        ]
    )

    read = graph.readers()
    framed = [port for port in ports if read[port.view.map]]
    first, *others = sorted(ports, key=lambda port: port not in framed)
    host_nodes = _host_nodes(best, graph.steps, tail_nodes)
    interface = Interface(
        first, results, tail, host_nodes, tuple(names), sum(best.macs.values()), tuple(others)
    )
    interface = replace(interface, framed=len(framed), batch=trace.batch)
    return _framing(graph, framed or [first]), interface
