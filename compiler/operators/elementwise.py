"""Operators that treat each value alone: sums, gains, activations and quantisation."""

from typing import Any

import numpy as np

from ..graph import IDENTITY, Function, clamp
from ..integer_forms import INTEGER, QLINEAR
from ..maps import Encoding, View
from ..ranges import uniform
from .broadcasting import aligned
from .layout import single
from .node import Data, Node, Unsupported, operator

CLAMPS = ("Relu", "Clip")
FUNCTIONS = (
    *("Abs", "Celu", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish"),
    *("Neg", "Selu", "Sigmoid", "Softplus", "Softsign", "Swish", "Tanh", "Atan", "Asinh"),
)
DELICATE = (
    *("Exp", "Log", "Sqrt", "Reciprocal", "Sin", "Cos", "Sinh", "Cosh", "Floor", "Ceil", "Round"),
    *("Sign", "Shrink", "ThresholdedRelu"),
)
"""These may be too steep or too broken for a table. The calibration samples decide."""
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


_BROADCAST = "tensors, one of which may lack height, width or channels; or a constant by channel"


@operator("Add", "Sub", "Sum", limits=_BROADCAST)
def _add(node: Node) -> Data:
    signs = [1, -1] if node.op == "Sub" else [1] * len(node.inputs)
    terms = list(zip(signs, node.inputs, strict=True))
    views = aligned(node, [term for term in node.inputs if isinstance(term, Data)])
    gains = [[sign] for sign, term in terms if isinstance(term, Data)]
    bias = sum(s * _per_channel(views[0], term) for s, term in terms if not isinstance(term, Data))
    return _elementwise(node, views, gains, bias=bias)


@operator("Mul", limits=_BROADCAST)
def _multiply(node: Node) -> Data:
    first, second = node.inputs if isinstance(node.inputs[0], Data) else node.inputs[::-1]
    if not isinstance(second, Data):
        view = single(node, first)
        return _elementwise(node, [view], _per_channel(view, second))
    gate_last = sorted(node.inputs, key=lambda part: -part.index.size)
    return _elementwise(node, aligned(node, gate_last), product=node.result_name)


@operator("Div", limits="by a constant by channel, or within a function of one value")
def _divide(node: Node) -> Data:
    view = single(node, node.data())
    if not node.inputs[1].all():
        raise Unsupported("it divides by zero")
    return _elementwise(node, [view], 1 / _per_channel(view, node.inputs[1]))


def function_of(node: Node, parts: list[Function | None]) -> Function:
    """The node as a function of one value. Each input is one already, or a constant."""
    if node.op == "Relu":
        return clamp(0, np.inf)
    if node.op == "Clip":
        low, high = node.setting(1, "min", -np.inf), node.setting(2, "max", np.inf)
        return clamp(np.asarray(low).item(), np.asarray(high).item())

    def apply(x: np.ndarray) -> np.ndarray:
        flat = x.astype(np.float32).ravel()
        given = zip(parts, node.inputs, strict=False)
        inputs = [part.apply(flat) if part else np.float32(value).ravel() for part, value in given]
        return node.evaluate(inputs)[0].astype(x.dtype).reshape(x.shape)

    steep = node.op in (*DELICATE, "Pow") or (node.op == "Div" and parts[1])
    delicate = bool(steep) or any(part.delicate for part in parts if part)
    return Function(apply, delicate=delicate, tensor=node.result_name)


def activate(node: Node, data: Data, function: Function) -> View:
    return _elementwise(node, [single(node, data)], activation=function)


@operator(*DELICATE, limits="where a table of 256 entries keeps their accuracy")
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


_ONE_SCALE = "8 bits with one scale, which is kept"


def grid(node: Node) -> tuple[float, int, int]:
    """The scale, the zero point and the lowest integer of a QuantizeLinear or DequantizeLinear."""
    scale, zero = node.inputs[1], node.setting(2, "zero_point", np.uint8(0))
    if isinstance(scale, Data) or isinstance(zero, Data):
        raise Unsupported("its scale depends on the model's input")
    dtype = node.result.dtype if node.op == "QuantizeLinear" else node.input_type
    if scale.size > 1 or dtype not in (np.uint8, np.int8) or not scale.item() > 0:
        raise Unsupported("it does not have one scale and 8 bits")
    return scale.item(), zero.item(), np.iinfo(dtype).min


def _stated(node: Node, view: View) -> Encoding:
    scale, zero, lowest = grid(node)
    return uniform(scale, zero - lowest, view.map.channels)


@operator("DequantizeLinear", limits=_ONE_SCALE)
def _dequantise(node: Node) -> Data:
    """Of the model's own integer input. After a QuantizeLinear there is nothing left to do."""
    view, (scale, zero, _) = single(node, node.data()), grid(node)
    return _elementwise(node, [view], scale, bias=-zero * scale, encoding=_stated(node, view))


@operator(*QLINEAR, limits="constant weights and one scale for each tensor, which is kept")
@operator(*INTEGER, limits="constant weights; of a DynamicQuantizeLinear too")
def _integer_form(node: Node) -> Data:
    """Those that the device can take have become float operators by now."""
    raise Unsupported("its weights or scales are not constants of the usual kind")


@operator("QuantizeLinear", limits=_ONE_SCALE)
def requantise(node: Node) -> View:
    """A copy of the real values, whose encoding is given."""
    view = single(node, node.data())
    return View(
        node.by_channel((view.map,), view.map.size, encoding=_stated(node, view)), view.index
    )
