"""Rewrites operators on integers as float ones between DequantizeLinear and QuantizeLinear."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .onnx_file import node_inputs, replace_nodes

_UNARY = ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool")
QLINEAR = {f"QLinear{op}": op for op in ("Conv", "MatMul", "Add", "Mul", "Concat", *_UNARY)}
QLINEAR["QGemm"] = "Gemm"
INTEGER = {"ConvInteger": "Conv", "MatMulInteger": "MatMul"}


class _NotConstant(Exception):
    """The node stays as it is, and so runs on the host."""


@dataclass
class _Writer:
    """Collects the nodes and the weights that stand in for ``original``."""

    original: onnx.NodeProto
    known: dict[str, np.ndarray]

    def __post_init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, np.ndarray] = {}
        attributes = self.original.attribute
        self.attributes = {a.name: helper.get_attribute_value(a) for a in attributes}

    def value(self, name: str) -> np.ndarray:
        if name not in self.known:
            raise _NotConstant
        return self.known[name]

    def constant(self, values: Any, dtype: Any = np.float32) -> str:
        name = f"{self.original.output[0]}/weight{len(self.weights)}"
        self.weights[name] = np.asarray(values, dtype)
        return name

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.original.output[0]}/{len(self.nodes)}"
        main = op == (QLINEAR | INTEGER).get(self.original.op_type)
        label = self.original.name if main else ""
        self.nodes.append(helper.make_node(op, inputs, [name], label, **attributes))
        return name

    def convert(self, op: str, tensor: str, scale: str, zero: str) -> str:
        if self.value(scale).size > 1 or self.value(scale).dtype != np.float32:
            raise _NotConstant
        self.value(zero)
        return self.node(op, tensor, scale, zero)

    def real_weights(self, op: str, name: str, scale: Any, zero: Any) -> str:
        integers = self.value(name)
        by_row = op == "Conv" or self.attributes.get("transB")
        shape = (-1, *[1] * (integers.ndim - 1)) if by_row else (-1,)
        if max(np.ndim(scale), np.ndim(zero)) > 1:
            raise _NotConstant
        real = (integers.astype(np.float32) - np.reshape(zero, shape)) * np.reshape(scale, shape)
        return self.constant(real)


def _qlinear(writer: _Writer, op: str) -> None:
    names, attributes = [*writer.original.input, "", "", ""], writer.attributes
    if attributes.pop("channels_last", 0):
        raise _NotConstant

    def real(first: int) -> str:
        return writer.convert("DequantizeLinear", *names[first : first + 3])

    if op == "Concat":
        inputs, grid = [real(first) for first in range(2, len(names) - 3, 3)], names[:2]
    elif op in _UNARY:
        inputs, grid = [real(0)], names[3:5]
    elif op in ("Add", "Mul"):
        inputs, grid = [real(0), real(3)], names[6:8]
    else:
        scale, zero = map(writer.value, names[4:6])
        inputs = [real(0), writer.real_weights(op, names[3], scale, zero)]
        bias, grid = (names[6], names[7:9]) if op == "Gemm" else (names[8], names[6:8])
        step = writer.value(names[1]).item() * scale * attributes.get("alpha", 1)
        if bias or op == "Gemm":
            inputs.append(writer.constant(writer.value(bias) * step if bias else 0))
    writer.convert("QuantizeLinear", writer.node(op, *inputs, **attributes), *grid)


def _integer(writer: _Writer, op: str, original: str | None) -> None:
    """``original`` is the float tensor that the first input was quantised from at run time."""
    data, weights, zero, weights_zero = [*writer.original.input, "", ""][:4]
    real = writer.real_weights(op, weights, 1, writer.value(weights_zero) if weights_zero else 0)
    if original:
        writer.node(op, original, real, **writer.attributes)
        return
    if zero and writer.value(zero).size > 1:
        raise _NotConstant
    data = writer.node("DequantizeLinear", data, writer.constant(1), *filter(None, [zero]))
    sums = writer.node(op, data, real, **writer.attributes)
    rounded = writer.node("Floor", writer.node("Add", sums, writer.constant(0.5)))
    writer.node("Cast", rounded, to=onnx.TensorProto.INT32)


def _dynamic(graph: onnx.GraphProto, weights: dict[str, np.ndarray]) -> dict[str, str]:
    """The float original of each DynamicQuantizeLinear result whose scale is multiplied back.

    With that original and a scale of one, the model gives the same but for its rounding.
    """
    readers = defaultdict(list)
    for node in graph.node:
        for name in node_inputs(node):
            readers[name].append(node)

    def after(nodes: list[onnx.NodeProto], *ops: str) -> list[onnx.NodeProto]:
        found = [reader for node in nodes for reader in readers[node.output[0]]]
        return found if len(found) >= len(nodes) and all(x.op_type in ops for x in found) else []

    originals = {}
    for node in (node for node in graph.node if node.op_type == "DynamicQuantizeLinear"):
        products, (_, scale, zero) = after([node], *INTEGER), node.output
        rescaled = after(after(products, "Cast"), "Mul")
        simple = all(
            name in weights and (index == 0 or weights[name].ndim < 2)
            for product in products
            for index, name in enumerate(filter(None, product.input[1::2]))
        )
        factors = after(readers[scale], "Mul")
        if (
            rescaled
            and simple
            and readers[zero] == products
            and all(x in factors for x in rescaled)
        ):
            originals[node.output[0]] = node.input[0]
    return originals


def spell_out_integer_operators(model: onnx.ModelProto, weights: dict[str, np.ndarray]) -> None:
    """Changes ``model`` and adds to ``weights``."""
    graph = model.graph
    if not any(node.op_type in QLINEAR | INTEGER for node in graph.node):
        return
    originals, nodes = _dynamic(graph, weights), []
    for node in graph.node:
        writer, result = _Writer(node, weights), node.output[0]
        try:
            if node.op_type in QLINEAR:
                _qlinear(writer, QLINEAR[node.op_type])
            elif node.op_type in INTEGER:
                _integer(writer, INTEGER[node.op_type], originals.get(node.input[0]))
            elif result in originals:
                result = node.output[1]
                writer.node("Identity", writer.constant(1))
        except _NotConstant:
            writer = _Writer(node, weights)
        if writer.nodes:
            writer.nodes[-1].output[0] = result
        nodes += writer.nodes or [node]
        weights |= writer.weights
        graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in writer.weights.items())
    replace_nodes(graph, nodes)
