"""Operators that treat each value alone: sums, gains, activations and quantisation."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..graph import IDENTITY, Function, clamp
from ..maps import Encoding, View
from .layout import single, whole
from .node import Data, Node, Unsupported, operator

CLAMPS = ("Relu", "Clip")
FUNCTIONS = (
    *("Abs", "Celu", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish"),
    *("Neg", "Selu", "Sigmoid", "Softplus", "Softsign", "Swish", "Tanh"),
)
ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Min", "Max", "Pow")
"""With scalars, or with functions of the same tensor, these also make a function of one value."""


def _elementwise(node: Node, views: list[View], gains: Any = 1.0, **fields: Any) -> View:
    first = views[0]
    if node.result.size != first.index.size or node.result.dtype.kind != "f":
        raise Unsupported("it broadcasts its input, or works on integers")
    output = node.by_channel(tuple(view.map for view in views), first.map.size, gains, **fields)
    return View(output, first.index.reshape(node.result.shape))


def _per_channel(view: View, constant: np.ndarray) -> np.ndarray:
    """A constant that is broadcast against the view, as one value for each channel of its map."""
    if constant.size == 1:
        return np.full(view.map.channels, constant.item(), float)
    try:
        spread = np.broadcast_to(constant, view.index.shape)
    except ValueError:
        raise Unsupported("its constant is larger than its input") from None
    channel = view.index % view.map.channels
    values = np.zeros(view.map.channels)
    values[channel] = spread
    if not np.array_equal(values[channel], spread, equal_nan=True):
        raise Unsupported("its constant varies within a channel")
    return values


@operator("BatchNormalization")
def _batch_norm(node: Node) -> Data:
    if node.attributes.get("training_mode", 0):
        raise Unsupported("it is in training mode")
    view = single(node, node.data())
    gamma, beta, mean, variance = (
        _per_channel(view, value.reshape(-1, *[1] * (view.index.ndim - 2)))
        for value in node.inputs[1:]
    )
    gain = gamma / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return _elementwise(node, [view], gain, bias=beta - mean * gain)


def _aligned(views: list[View]) -> bool:
    first = views[0]
    return all(
        v.map.shape == first.map.shape and np.array_equal(v.index, first.index) for v in views
    )


@operator("Add", "Sub", "Sum", limits="tensors of one shape, or a constant for each channel")
def _add(node: Node) -> Data:
    signs = [1, -1] if node.op == "Sub" else [1] * len(node.inputs)
    terms = list(zip(signs, node.inputs, strict=True))
    views = [single(node, term) for _, term in terms if isinstance(term, Data)]
    if not _aligned(views):
        views = [whole(node, view) for view in views]
    if not _aligned(views):
        raise Unsupported("its inputs differ in shape or order")
    gains = [[sign] for sign, term in terms if isinstance(term, Data)]
    bias = sum(s * _per_channel(views[0], term) for s, term in terms if not isinstance(term, Data))
    return _elementwise(node, views, gains, bias=bias)


@operator("Mul", "Div", limits="by a constant for each channel, or within a function of one value")
def _scale(node: Node) -> Data:
    if node.op == "Mul" and not isinstance(node.inputs[0], Data):
        node = replace(node, inputs=node.inputs[::-1])
    view, factor = single(node, node.data()), node.inputs[1]
    gains = _per_channel(view, factor)
    return _elementwise(node, [view], gains if node.op == "Mul" else 1 / gains)


def function_of(node: Node, parts: list[Function | None]) -> Function:
    """The node as a function of one value. Each input is one already, or a constant."""
    if node.op == "Relu":
        return clamp(0, np.inf)
    if node.op == "Clip":
        low, high = node.setting(1, "min", -np.inf), node.setting(2, "max", np.inf)
        return clamp(np.asarray(low).item(), np.asarray(high).item())

    def apply(x: np.ndarray) -> np.ndarray:
        flat = x.astype(node.result.dtype).ravel()
        given = zip(parts, node.inputs, strict=False)
        inputs = [part.apply(flat) if part else value.reshape(()) for part, value in given]
        return node.evaluate(inputs)[0].astype(x.dtype).reshape(x.shape)

    return Function(apply)


def activate(node: Node, data: Data, function: Function) -> View:
    return _elementwise(node, [single(node, data)], activation=function)


@operator(*CLAMPS, *FUNCTIONS)
def _activation(node: Node) -> Data:
    return activate(node, node.data(), function_of(node, [IDENTITY]))


@operator("PRelu", limits="a slope for each channel")
def _parametric_relu(node: Node) -> Data:
    view = single(node, node.data())
    slopes = _per_channel(view, node.inputs[1])
    if not np.ptp(slopes):
        return activate(node, view, Function(lambda x: np.where(x < 0, float(slopes[0]) * x, x)))
    positive = activate(node, view, clamp(0, np.inf))
    return _elementwise(node, [view, positive], [slopes, 1 - slopes])


def stated_encoding(node: Node, view: View) -> Encoding:
    """What a QuantizeLinear or DequantizeLinear says its integers mean."""
    scale, zero = node.inputs[1], node.setting(2, "zero_point", np.uint8(0))
    if scale.size > 1 or zero.dtype not in (np.uint8, np.int8):
        raise Unsupported("it does not have one scale and 8 bits")
    zero = zero.item() - np.iinfo(zero.dtype).min
    return Encoding(*(np.full(view.map.channels, float(value)) for value in (scale.item(), zero)))


@operator("DequantizeLinear", limits="8 bits with one scale, which is kept")
def _dequantise(node: Node) -> Data:
    """Of the model's own integer input. After a QuantizeLinear, see ``requantise``."""
    view = single(node, node.data())
    encoding, zero = stated_encoding(node, view), node.setting(2, "zero_point", np.uint8(0)).item()
    return _elementwise(
        node, [view], encoding.scale, bias=-zero * encoding.scale, encoding=encoding
    )


def requantise(node: Node) -> View:
    """A QuantizeLinear and its DequantizeLinear: a copy whose encoding is given."""
    view = single(node, node.data())
    return _elementwise(node, [view], encoding=stated_encoding(node, view))
