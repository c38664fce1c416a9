"""Operators that only move values. They cost nothing until a layer needs the result in order."""

from dataclasses import replace

import numpy as np

from ..graph import Window
from ..maps import Map, View, channels_first, channels_last
from .node import Data, Misarranged, Mosaic, Node, Unsupported, operator, pair

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout")
MOVES = (*_RESHAPES, "Transpose")
REARRANGES = ("Concat", "Split", "Slice", "Gather")


def _maps(data: Data) -> tuple[Map, ...]:
    return (data.map,) if isinstance(data, View) else data.maps


def _starts(maps: tuple[Map, ...]) -> np.ndarray:
    return np.cumsum([0, *(map.elements for map in maps)])


def _reindexed(index: np.ndarray, old: tuple[Map, ...], new: tuple[Map, ...]) -> np.ndarray:
    """An index through the maps ``old``, as one through ``new``."""
    starts, new_starts = _starts(old), dict(zip(new, _starts(new), strict=False))
    moves = np.array([new_starts.get(map, 0) for map in old]) - starts[:-1]
    return index + moves[np.searchsorted(starts, index, "right") - 1]


def _data(maps: tuple[Map, ...], index: np.ndarray) -> Data:
    """Without the maps that the index does not touch."""
    touched = np.histogram(index, _starts(maps) - 0.5)[0]
    used = tuple(map for map, count in zip(maps, touched, strict=True) if count)
    index = _reindexed(index, maps, used).astype(np.int32)
    return View(used[0], index) if len(used) == 1 else Mosaic(used, index)


def _picked(node: Node, data: Data, index: np.ndarray) -> Map:
    """The map whose NCHW index is ``index``: one that exists, or a copy of some channels."""
    maps = _maps(data)
    size = maps[0].size
    if index.shape != (1, index.shape[1], *size) or any(map.size != size for map in maps):
        raise Misarranged("its input is not whole channels of maps of one size")
    starts, widths = _starts(maps), np.array([map.channels for map in maps])
    first = index[0, :, 0, 0]
    owner = np.searchsorted(starts, first, "right") - 1
    channel = first - starts[owner]
    pixels = np.arange(size[0] * size[1]).reshape(size)
    in_order = first[:, None, None] + widths[owner, None, None] * pixels
    if np.any(channel >= widths[owner]) or not np.array_equal(index[0], in_order):
        raise Misarranged("its input is not whole channels of maps of one size")
    picks = np.cumsum([0, *widths])[owner] + channel
    if len(maps) == 1 and np.array_equal(picks, np.arange(widths[0])):
        return maps[0]
    weights = np.zeros((1, len(picks), 1, 1, widths.sum()), np.float32)
    weights[0, np.arange(len(picks)), 0, 0, picks] = 1
    return node.layer(maps, size, weights, kinds=("Concat" if len(maps) > 1 else "Slice",))


def spatial(node: Node, data: Data) -> Map:
    """The map that NCHW or NCW data is."""
    if data.index.ndim not in (3, 4):
        raise Unsupported("its input is neither 1-D nor 2-D")
    return _picked(node, data, data.index[:, :, None] if data.index.ndim == 3 else data.index)


def whole(node: Node, data: Data) -> View:
    """The data as all of one map, whether its channels come first or last."""
    shape, (height, width) = data.index.shape, _maps(data)[0].size
    if isinstance(data, View) and is_complete(data):
        standard = (order(data.map).ravel() for order in (channels_first, channels_last))
        if any(np.array_equal(data.index.ravel(), index) for index in standard):
            return data
    if data.index.size % (height * width):
        raise Misarranged("its input is not whole channels of maps of one size")
    try:
        map = _picked(node, data, data.index.reshape(1, -1, height, width))
        return View(map, channels_first(map).reshape(shape))
    except Misarranged:
        map = _picked(node, data, data.index.reshape(1, height, width, -1).transpose(0, 3, 1, 2))
        return View(map, channels_last(map).reshape(shape))


def is_complete(data: Data) -> bool:
    return isinstance(data, View) and data.index.size == data.map.elements


def single(node: Node, data: Data) -> View:
    """The data as all of one map, in any order."""
    return data if isinstance(data, View) and is_complete(data) else whole(node, data)


@operator(*_RESHAPES)
def _reshape(node: Node) -> Data:
    data = node.data()
    return replace(data, index=data.index.reshape(node.result.shape))


@operator("Cast", limits="to a float type")
def _cast(node: Node) -> Data:
    if node.result.dtype.kind != "f":
        raise Unsupported("it casts to integers")
    return node.data()


@operator("Transpose")
def _transpose(node: Node) -> Data:
    data = node.data()
    return replace(data, index=data.index.transpose(node.attributes.get("perm")))


@operator("Concat", limits="of tensors that all depend on the input")
@operator(*REARRANGES[1:], limits="with constant indices")
def _rearrange(node: Node) -> list[Data]:
    """The operator itself moves the indices, so every opset's spelling works."""
    parts = node.inputs if node.op == "Concat" else [node.data()]
    if not all(isinstance(part, Data) for part in parts) or not node.result.size:
        raise Unsupported("a part of it is constant or empty")
    maps = tuple(dict.fromkeys(map for part in parts for map in _maps(part)))
    indices = [_reindexed(part.index, _maps(part), maps).astype(np.float64) for part in parts]
    moved = node.evaluate([*indices, *node.inputs[len(parts) :]])
    if not all(index.size for index in moved):
        raise Unsupported("a part of it is constant or empty")
    return [_data(maps, index.astype(np.int64)) for index in moved]


@operator("Pad", limits="zeros around height and width")
def _pad(node: Node) -> Data:
    data = node.data()
    amounts = np.reshape(node.setting(1, "pads"), (2, -1))
    zeros = node.attributes.get("mode", b"constant") == b"constant" and not node.setting(2, "value")
    if not zeros or amounts.min() < 0 or node.setting(3, "axes") is not None:
        raise Unsupported("it does not simply add zeros")
    if not amounts.any():
        return data
    last = data.index.ndim == 4 and amounts[:, 1].any() and not amounts[:, 3].any()
    axes = slice(1, 3) if last else slice(2, None)
    if amounts.sum() != amounts[:, axes].sum():
        raise Unsupported("it pads the channels")
    source = spatial(node, replace(data, index=data.index.transpose(0, 3, 1, 2)) if last else data)
    window = Window(pads=pair(amounts[0, axes], 0))
    padded = node.by_channel((source,), pair(node.result.shape[axes], 1), window=window)
    return node.view(padded, channels_last if last else channels_first)
