"""Convolutions and matrix products."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..graph import LONGEST_SUM, Window, padded_channels
from ..maps import Map, View, channels_last
from .layout import spatial, whole
from .node import Data, Misarranged, Node, Unsupported, operator, pair

WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def flat_map(name: str, shape: tuple[int, ...]) -> Map:
    """For the input of a matrix product. A long vector gets rows, which can be summed apart."""
    *rows, length = shape
    if math.prod(rows) > 1:
        return Map(name, 1, math.prod(rows), length)
    heights = range(-(-length // LONGEST_SUM), 256)
    height = next((height for height in heights if height and length % height == 0), 1)
    return Map(name, height, 1, length // height)


def _require_short_rows(columns: int, channels: int) -> None:
    if columns * padded_channels(channels) > LONGEST_SUM:
        raise Unsupported(f"one row of its kernel has over {LONGEST_SUM:,} inputs")


def count_macs(op: str, data: Any, weights: Any, result: Any) -> int:
    """For one of ``WEIGHTED``, from the shapes of its first two inputs and its output."""
    if op.startswith("Conv"):
        return (result if op == "Conv" else data).size * weights[0].size
    return result.size * (
        weights.size // max(result.shape[-1], 1) if op == "Gemm" else data.shape[-1]
    )


def _macs(node: Node) -> int:
    return count_macs(node.op, node.inputs[0].index, node.inputs[1], node.result)


@operator("Conv", limits="1-D or 2-D; any kernel, stride, padding, dilation and groups")
def _conv(node: Node) -> Data:
    source, kernels = spatial(node, node.data()), node.inputs[1]
    window, size = node.window(source, kernels.shape[2:])
    _require_short_rows(window.kernel[1], kernels.shape[1])
    weights = kernels.reshape(1, *kernels.shape[:2], *window.kernel).transpose(0, 1, 3, 4, 2)
    fields = {"bias": node.setting(2, "bias", 0.0), "groups": node.attributes.get("group", 1)}
    return node.view(
        node.layer((source,), size, weights, window=window, macs=_macs(node), **fields)
    )


@operator("ConvTranspose", limits="1-D or 2-D, with strides up to 8")
def _transposed_conv(node: Node) -> Data:
    """A convolution with the kernel turned round, over the source with zeros between its pixels."""
    source, kernels, get = spatial(node, node.data()), node.inputs[1], node.attributes.get
    spread, size = pair(get("strides", ()), 1), pair(node.result.shape[2:], 1)
    if max(spread) > 8:
        raise Unsupported("its stride is above 8")
    window = Window(pair(kernels.shape[2:], 1), dilations=pair(get("dilations", ()), 1))
    mode, cut = get("auto_pad", b"NOTSET"), pair(get("pads", [])[: node.result.ndim - 2], 0)
    if mode.startswith(b"SAME") or "output_shape" in node.attributes:
        extra = pair(get("output_padding", ()), 0)
        full = ((source.size[i] - 1) * spread[i] + window.extent(i) + extra[i] for i in range(2))
        totals = [max(length - kept, 0) for length, kept in zip(full, size, strict=True)]
        cut = pair([(total + (mode != b"SAME_UPPER")) // 2 for total in totals], 0)
    window = replace(window, pads=pair([window.extent(i) - 1 - cut[i] for i in range(2)], 0))

    groups = get("group", 1)
    grouped = kernels.reshape(groups, -1, kernels.shape[1], *window.kernel)[..., ::-1, ::-1]
    weights = grouped.transpose(0, 2, 3, 4, 1).reshape(1, -1, *window.kernel, grouped.shape[1])
    fields = {"bias": node.setting(2, "bias", 0.0), "groups": groups, "spread": spread}
    return node.view(
        node.layer((source,), size, weights, window=window, macs=_macs(node), **fields)
    )


@operator("Gemm", "MatMul", limits="constant weights, on a flattened map or on its channels")
def _matrix_product(node: Node) -> Data:
    data, matrix, get = node.data(), node.inputs[1], node.attributes.get
    if matrix.ndim != 2 or get("transA", 0):
        raise Unsupported("its weights are not a matrix, or its input is transposed")
    if node.result.dtype.kind != "f":
        raise Unsupported("it works on integers")
    matrix = matrix.T if get("transB", 0) else matrix
    bias = np.asarray(node.setting(2, "bias", 0.0)) * get("beta", 1.0)
    inputs, outputs = matrix.shape
    if bias.size > 1 and bias.shape[-1:] != (bias.size,):
        raise Unsupported("its bias differs from row to row")

    view = data if isinstance(data, View) else whole(node, data)
    source, rows = view.map, view.index.reshape(-1, inputs)
    if len(rows) == 1 and len(np.unique(rows)) == inputs:
        kernel, size = source.size, (1, 1)
    elif inputs == source.channels and np.array_equal(rows.ravel(), channels_last(source).ravel()):
        kernel, size = (1, 1), source.size
    else:
        raise Misarranged("its rows are neither one flattened map nor one pixel each")
    _require_short_rows(kernel[1], source.channels)
    weights = np.zeros((outputs, kernel[0] * kernel[1] * source.channels), np.float32)
    weights[:, rows[0]] = matrix.T
    weights *= get("alpha", 1.0)
    weights = weights.reshape(1, outputs, *kernel, source.channels)
    fields = {"bias": bias.ravel(), "window": Window(kernel), "macs": _macs(node)}
    return node.view(node.layer((source,), size, weights, **fields), channels_last)
