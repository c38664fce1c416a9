"""How each ONNX operator becomes a layer, or another view of a map that exists."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .graph import (
    FloatLayer,
    Function,
    Map,
    Pair,
    View,
    Window,
    channels_first,
    channels_last,
    clamp,
)


class Unsupported(Exception):
    """This form of the operator runs on the host. The message says why."""


@dataclass(frozen=True)
class Node:
    """``inputs`` are views, constants, or None where omitted. ``result`` is a sample output."""

    op: str
    name: str
    inputs: list[Any]
    attributes: dict[str, Any]
    result_name: str
    result: np.ndarray

    def data(self) -> View:
        """The first input, when all the others are constants."""
        first, *others = self.inputs
        if not isinstance(first, View) or any(isinstance(other, View) for other in others):
            raise Unsupported("only its first input may depend on the model's input")
        return first

    def setting(self, position: int, name: str, default: Any = None) -> Any:
        """A value that newer opsets pass as an input, and older ones as an attribute."""
        given = self.inputs[position] if position < len(self.inputs) else None
        return self.attributes.get(name, default) if given is None else given


Lowered = tuple[View, FloatLayer | None]


@dataclass(frozen=True)
class Operator:
    lower: Callable[[Node], Lowered]
    limits: str


OPERATORS: dict[str, Operator] = {}


def _operator(*names: str, limits: str = "") -> Callable[[Callable[[Node], Lowered]], Any]:
    def add(lower: Callable[[Node], Lowered]) -> Callable[[Node], Lowered]:
        OPERATORS.update(dict.fromkeys(names, Operator(lower, limits)))
        return lower

    return add


def _spatial(view: View) -> Map:
    """The map behind a view that is all of it, in NCHW or NCW order."""
    expected = channels_first(view.map)
    index = view.index[:, :, None] if view.index.ndim == 3 else view.index
    if not np.array_equal(index, expected):
        raise Unsupported("its input is not a whole 1-D or 2-D map with channels first")
    return view.map


def _pair(values: Any, fill: int) -> Pair:
    rows, columns = [fill, fill, *map(int, values)][-2:]
    return rows, columns


def _window(node: Node, source: Map, kernel: Any) -> tuple[Window, Pair]:
    """The node's window and output size. All of ONNX's ways to pad end here."""
    get = node.attributes.get
    window = Window(_pair(kernel, 1), _pair(get("strides", ()), 1), _pair(get("dilations", ()), 1))
    size = _pair(node.result.shape[2:], 1)
    mode = get("auto_pad", b"NOTSET")
    if mode.startswith(b"SAME"):
        totals = (max(window.reach(i, size[i]) - source.size[i], 0) for i in range(2))
        pads = [(total + (mode == b"SAME_LOWER")) // 2 for total in totals]
    else:
        pads = get("pads", [])[: node.result.ndim - 2]
    return replace(window, pads=_pair(pads, 0)), size


def _layer(
    node: Node, sources: tuple[Map, ...], size: Pair, weights: np.ndarray, **fields: Any
) -> FloatLayer:
    channels = weights.shape[1]
    bias = np.broadcast_to(fields.pop("bias", 0.0), channels)
    fields.setdefault("sum_size", size)
    return FloatLayer(
        name=node.name,
        kinds=(node.op,),
        sources=sources,
        output=Map(node.result_name, *size, channels),
        weights=weights.astype(np.float32),
        bias=bias.astype(np.float32),
        **fields,
    )


def _by_channel(
    node: Node, sources: tuple[Map, ...], size: Pair, gains: Any = 1.0, **fields: Any
) -> FloatLayer:
    """A depthwise layer with one weight for each source and channel."""
    channels = sources[0].channels
    kernel = fields.get("window", Window()).kernel
    gains = np.broadcast_to(gains, (len(sources), channels))[:, :, None, None, None]
    weights = np.broadcast_to(gains, (len(sources), channels, *kernel, 1))
    return _layer(node, sources, size, weights, groups=channels, **fields)


def _result(node: Node, layer: FloatLayer, order: Callable[[Map], np.ndarray]) -> Lowered:
    return View(layer.output, order(layer.output).reshape(node.result.shape)), layer


def _elementwise(node: Node, views: list[View], gains: Any = 1.0, **fields: Any) -> Lowered:
    first = views[0]
    layer = _by_channel(node, tuple(view.map for view in views), first.map.size, gains, **fields)
    return View(layer.output, first.index.reshape(node.result.shape)), layer


@_operator("Conv", limits="1-D or 2-D; any kernel, stride, padding, dilation and groups")
def _conv(node: Node) -> Lowered:
    source, kernels = _spatial(node.data()), node.inputs[1]
    window, size = _window(node, source, kernels.shape[2:])
    weights = kernels.reshape(1, *kernels.shape[:2], *window.kernel).transpose(0, 1, 3, 4, 2)
    layer = _layer(
        node,
        (source,),
        size,
        weights,
        bias=node.setting(2, "bias", 0.0),
        window=window,
        groups=node.attributes.get("group", 1),
        macs=count_macs(node.op, kernels, node.result),
    )
    return _result(node, layer, channels_first)


def count_macs(op: str, weights: np.ndarray, result: np.ndarray) -> int:
    """For a Conv, Gemm or MatMul with that second input and that output."""
    if op == "Conv":
        return result.size * weights[0].size
    return result.size * (
        weights.size // result.shape[-1] if op == "Gemm" else weights.shape[-2:][0]
    )


@_operator("Gemm", "MatMul", limits="constant weights, on a flattened map or on its channels")
def _matrix_product(node: Node) -> Lowered:
    view, matrix, get = node.data(), node.inputs[1], node.attributes.get
    if matrix.ndim != 2 or get("transA", 0):
        raise Unsupported("its weights are not a matrix, or its input is transposed")
    matrix = (matrix.T if get("transB", 0) else matrix) * get("alpha", 1.0)
    source, (inputs, outputs) = view.map, matrix.shape
    rows = view.index.reshape(-1, inputs)
    bias = np.asarray(node.setting(2, "bias", 0.0)) * get("beta", 1.0)
    if len(rows) == 1:
        kernel, size = source.size, (1, 1)
    elif np.array_equal(rows.ravel(), channels_last(source).ravel()) and inputs == source.channels:
        kernel, size = (1, 1), source.size
    else:
        raise Unsupported("its rows are neither one flattened map nor one pixel each")
    if bias.size not in (1, outputs):
        raise Unsupported("its bias differs from row to row")
    weights = np.zeros((kernel[0] * kernel[1] * source.channels, outputs), np.float32)
    weights[rows[0]] = matrix
    layer = _layer(
        node,
        (source,),
        size,
        weights.T.reshape(1, outputs, *kernel, source.channels),
        bias=bias.ravel(),
        window=Window(kernel),
        macs=count_macs("MatMul", matrix, node.result),
    )
    return _result(node, layer, channels_last)


def _pool(node: Node, source: Map, window: Window, size: Pair, *, largest: bool) -> FloatLayer:
    if largest:
        return _by_channel(node, (source,), size, pool=window, sum_size=source.size)
    return _by_channel(node, (source,), size, 1 / np.prod(window.kernel), window=window)


@_operator("MaxPool", limits="1-D or 2-D")
@_operator("AveragePool", limits="1-D or 2-D; padding must count towards the average")
def _windowed_pool(node: Node) -> Lowered:
    source, get = _spatial(node.data()), node.attributes.get
    window, size = _window(node, source, get("kernel_shape"))
    largest = node.op == "MaxPool"
    counts_padding = get("count_include_pad", 0) and not get("ceil_mode", 0)
    if not largest and window.overhangs(source.size, size) and not counts_padding:
        raise Unsupported("its divisor changes at the edges")
    return _result(node, _pool(node, source, window, size, largest=largest), channels_first)


@_operator("GlobalAveragePool", "GlobalMaxPool")
@_operator("ReduceMean", "ReduceMax", limits="over height and width")
def _global_pool(node: Node) -> Lowered:
    view = node.data()
    source, axes = view.map, node.setting(1, "axes", ())
    if node.op.startswith("Global"):
        axes = range(2, view.index.ndim)
    pixels = source.height * source.width
    channel = view.index % source.channels
    lowest, highest = (pick(channel, axis=tuple(axes)) for pick in (np.min, np.max))
    if node.result.size * pixels != channel.size or not np.array_equal(lowest, highest):
        raise Unsupported("it does not reduce exactly the height and width")
    layer = _pool(node, source, Window(source.size), (1, 1), largest="Max" in node.op)
    return View(layer.output, lowest.reshape(node.result.shape)), layer


def _per_channel(view: View, constant: np.ndarray) -> np.ndarray:
    """A constant that is broadcast against the view, as one value for each channel of its map."""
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


@_operator("BatchNormalization")
def _batch_norm(node: Node) -> Lowered:
    view = node.data()
    gamma, beta, mean, variance = (
        _per_channel(view, value.reshape(-1, *[1] * (view.index.ndim - 2)))
        for value in node.inputs[1:]
    )
    gain = gamma / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return _elementwise(node, [view], gain, bias=beta - mean * gain)


@_operator("Add", "Sub", "Sum", limits="maps of one shape, or a constant for each channel")
def _add(node: Node) -> Lowered:
    signs = [1, -1] if node.op == "Sub" else [1] * len(node.inputs)
    terms = list(zip(signs, node.inputs, strict=True))
    gains, views = zip(*(([s], term) for s, term in terms if isinstance(term, View)), strict=True)
    first = views[0]
    if any(
        v.map.shape != first.map.shape or not np.array_equal(v.index, first.index) for v in views
    ):
        raise Unsupported("its inputs differ in shape or order")
    bias = sum(s * _per_channel(first, term) for s, term in terms if not isinstance(term, View))
    return _elementwise(node, list(views), gains, bias=bias)


@_operator("Mul", "Div", limits="by a constant for each channel")
def _scale(node: Node) -> Lowered:
    if node.op == "Mul" and not isinstance(node.inputs[0], View):
        node = replace(node, inputs=node.inputs[::-1])
    view, factor = node.data(), node.inputs[1]
    if node.result.dtype.kind != "f":
        raise Unsupported("it works on integers")
    return _elementwise(
        node, [view], _per_channel(view, factor if node.op == "Mul" else 1 / factor)
    )


def _clip(node: Node) -> Function:
    low, high = node.setting(1, "min", -np.inf), node.setting(2, "max", np.inf)
    return clamp(np.asarray(low).item(), np.asarray(high).item())


def _leaky_relu(node: Node) -> Function:
    slope = node.attributes.get("alpha", 0.01)
    return Function(lambda x: np.where(x < 0, slope * x, x), increasing=slope >= 0)


def _hard_sigmoid(node: Node) -> Function:
    slope, offset = node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5)
    return Function(lambda x: np.clip(slope * x + offset, 0, 1), increasing=slope >= 0)


_FUNCTIONS: dict[str, Callable[[Node], Function]] = {
    "Relu": lambda _: clamp(0, np.inf),
    "Clip": _clip,
    "Tanh": lambda _: Function(np.tanh),
    "Sigmoid": lambda _: Function(lambda x: (np.tanh(x / 2) + 1) / 2),
    "LeakyRelu": _leaky_relu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda _: Function(lambda x: x * np.clip(x / 6 + 0.5, 0, 1), increasing=False),
}


@_operator(*_FUNCTIONS)
def _activation(node: Node) -> Lowered:
    return _elementwise(node, [node.data()], activation=_FUNCTIONS[node.op](node))


@_operator("Pad", limits="zeros around height and width")
def _pad(node: Node) -> Lowered:
    view = node.data()
    amounts = np.reshape(node.setting(1, "pads"), (2, -1))
    zeros = node.attributes.get("mode", b"constant") == b"constant" and not node.setting(2, "value")
    if not zeros or amounts.min() < 0 or node.setting(3, "axes") is not None:
        raise Unsupported("it does not simply add zeros")
    last = np.array_equal(view.index, channels_last(view.map)) and not amounts[:, -1].any()
    source, axes = (view.map, slice(1, 3)) if last else (_spatial(view), slice(2, None))
    if amounts.sum() != amounts[:, axes].sum():
        raise Unsupported("it pads the channels")
    window = Window(pads=_pair(amounts[0, axes], 0))
    layer = _by_channel(node, (source,), _pair(node.result.shape[axes], 1), window=window)
    return _result(node, layer, channels_last if last else channels_first)


@_operator("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout")
def _reshape(node: Node) -> Lowered:
    view = node.data()
    return View(view.map, view.index.reshape(node.result.shape)), None


@_operator("Cast", limits="to a float type")
def _cast(node: Node) -> Lowered:
    if node.result.dtype.kind != "f":
        raise Unsupported("it casts to integers")
    return node.data(), None


@_operator("Transpose")
def _transpose(node: Node) -> Lowered:
    view = node.data()
    return View(view.map, view.index.transpose(node.attributes.get("perm"))), None
