"""Splits a model into the graph that runs on the device and the tail that runs on the host."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cnnc.hw.errors import BadInput

from .graph import FloatLayer, Graph, Map, View, channels_first, channels_last
from .onnx_file import Trace, node_inputs
from .operators import OPERATORS, Node, Unsupported, count_macs


@dataclass(frozen=True)
class HostNode:
    name: str
    op: str
    reason: str
    """Empty if it is there only because of another node."""


@dataclass(frozen=True, eq=False)
class Port:
    """An ONNX tensor where it meets the device."""

    name: str
    dtype: str
    view: View


@dataclass(frozen=True, eq=False)
class Interface:
    """Everything around the device graph. ``tail`` is an ONNX model, or empty if none is needed."""

    input: Port
    results: tuple[Port, ...]
    tail: bytes
    host_nodes: tuple[HostNode, ...]
    outputs: tuple[str, ...]
    macs: int


class _Lowering:
    """Takes each node in turn, for one guess at the input's layout."""

    def __init__(self, trace: Trace, input: View) -> None:
        self.trace, self.input = trace, input
        self.views = {trace.input: input}
        self.layers: list[FloatLayer] = []
        self.reasons: dict[str, str] = {}
        """Why each tensor that depends on the input is not on the device."""
        for node in trace.model.graph.node:
            names = list(node_inputs(node))
            if any(name in self.reasons for name in names):
                self._leave(node, "")
            elif any(name in self.views for name in names) and node.op_type not in (
                "Shape",
                "Size",
            ):
                try:
                    self._lower(node)
                except Unsupported as reason:
                    self._leave(node, str(reason))

    def _leave(self, node: onnx.NodeProto, reason: str) -> None:
        self.reasons |= dict.fromkeys(filter(None, node.output), reason)

    def _lower(self, node: onnx.NodeProto) -> None:
        if node.op_type not in OPERATORS or node.domain not in ("", "ai.onnx"):
            raise Unsupported("the engine has no such operator")
        values, result = self.trace.values, node.output[0]
        view, layer = OPERATORS[node.op_type].lower(
            Node(
                op=node.op_type,
                name=node.name or result,
                inputs=[self.views.get(name, values.get(name)) for name in node.input],
                attributes={a.name: helper.get_attribute_value(a) for a in node.attribute},
                result_name=result,
                result=values[result],
            )
        )
        self._leave(node, "its second output is used")
        del self.reasons[result]
        self.views[result] = view
        if layer is not None:
            self.layers.append(layer)


def _layouts(trace: Trace) -> Iterator[View]:
    """The maps that the input might be: of its own shape, or that of the first convolution."""
    shape = trace.values[trace.input].shape
    sizes = [(1, 1, *shape[1:])[-3:]] if len(shape) <= 4 else []
    if len(shape) == 3:
        sizes.append((shape[1], 1, shape[2]))
    convolved = (n.input[0] for n in trace.model.graph.node if n.op_type == "Conv")
    first = trace.values[next(convolved, trace.input)]
    if first.ndim == 4 and first.size == np.prod(shape):
        channels, height, width = first.shape[1:]
        sizes += [(channels, height, width), (height, width, channels)]
    for a, b, c in dict.fromkeys(sizes):
        for map, order in (
            (Map(trace.input, a, b, c), channels_last),
            (Map(trace.input, b, c, a), channels_first),
        ):
            yield View(map, order(map).reshape(shape))


def lower(trace: Trace) -> tuple[Graph[FloatLayer], Interface]:
    def merit(guess: _Lowering) -> tuple[int, bool]:
        image = len(guess.input.index.shape) > 2 and guess.input.map.channels in (1, 3)
        return len(guess.views), image

    best = max((_Lowering(trace, view) for view in _layouts(trace)), key=merit, default=None)
    if best is None:
        raise BadInput(f"input {trace.input!r} has more than four axes")
    graph, values = trace.model.graph, trace.values

    # Work back from the outputs, as far as tensors that the device makes or that are constant.
    made = {name: view for name, view in best.views.items() if view.map != best.input.map}
    varying = best.reasons.keys() | best.views.keys() - made.keys()
    wanted = dict.fromkeys(output.name for output in graph.output)
    tail: list[onnx.NodeProto] = []
    for node in reversed(graph.node):
        if any(name in wanted and name in varying for name in node.output):
            tail.insert(0, node)
            wanted |= dict.fromkeys(name for name in node_inputs(node) if name in values)

    def port(name: str, view: View) -> Port:
        return Port(name, values[name].dtype.name, view)

    host_nodes = tuple(
        HostNode(
            node.name or node.output[0],
            node.op_type,
            next((best.reasons[n] for n in node.output if n in best.reasons), ""),
        )
        for node in tail
    )
    results = tuple(port(name, made[name]) for name in wanted if name in made)
    if not results:
        causes = [f"  {n.op} {n.name!r}: {n.reason}" for n in host_nodes if n.reason]
        raise BadInput("\n".join(["no part of the model can run on the device", *causes]))

    outputs = tuple(dict.fromkeys(result.view.map for result in results))
    needed, layers = set(outputs), []
    for layer in reversed(best.layers):
        if layer.output in needed:
            needed.update(layer.sources)
            layers.append(layer)
    if broken := [x.name for x in layers if not np.isfinite(x.weights.sum() + x.bias.sum())]:
        raise BadInput(
            f"weights are NaN or infinite in {', '.join(broken)}; export the model again"
        )

    constants = [name for name in wanted if name not in varying and name not in made]
    fed = [name for name in wanted if name in made or name == trace.input]
    interface = Interface(
        input=port(trace.input, best.input),
        results=results,
        tail=_tail_model(trace, tail, fed, constants) if tail or constants else b"",
        host_nodes=host_nodes,
        outputs=tuple(output.name for output in graph.output),
        macs=sum(
            count_macs(node.op_type, values[node.input[1]], values[node.output[0]])
            for node in graph.node
            if node.op_type in ("Conv", "Gemm", "MatMul")
        ),
    )
    return Graph(best.input.map, tuple(reversed(layers)), outputs), interface


def _tail_model(
    trace: Trace, nodes: list[onnx.NodeProto], fed: list[str], constants: list[str]
) -> bytes:
    model, values = trace.model, trace.values
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(values[name].dtype), values[name].shape
        )
        for name in fed
    ]
    outputs = [onnx.ValueInfoProto(name=output.name) for output in model.graph.output]
    weights = [numpy_helper.from_array(values[name], name) for name in constants]
    tail = helper.make_model(
        helper.make_graph(nodes, "tail", inputs, outputs, weights),
        opset_imports=model.opset_import,
        functions=model.functions,
        # Before version 4, every weight had to be listed as an input too.
        ir_version=max(model.ir_version, 4),
    )
    return tail.SerializeToString()
