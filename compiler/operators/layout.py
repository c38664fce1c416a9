"""Operators that only move values. They cost nothing until a layer needs the result in order."""

from dataclasses import replace

import numpy as np

from ..graph import Window
from ..maps import Map, View, channels_first, channels_last
from .node import Data, Misarranged, Mosaic, Node, Unsupported, operator, pair

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout")
MOVES = (*_RESHAPES, "Transpose")
REARRANGES = ("Concat", "Split", "Slice", "Gather", "Expand", "SpaceToDepth")
_WIDEST_GATHER = 8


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
    index = np.array(_reindexed(index, maps, used), np.int32)
    return View(used[0], index) if len(used) == 1 else Mosaic(used, index)


def _picked(node: Node, data: Data, index: np.ndarray) -> Map:
    """The map whose NCHW index is ``index``: one that exists, or a copy of parts of some.

    Each channel may be any window of a source's, as long as all have the same strides.
    """
    maps, size = _maps(data), (index.shape[2], index.shape[3])
    starts, widths = _starts(maps), np.array([map.channels for map in maps])
    first = index[0, :, 0, 0]
    owner = np.searchsorted(starts, first, "right") - 1
    misarranged = Misarranged("its input is not channels of maps, whole or evenly cropped")
    if len(index) > 1:
        raise misarranged
    if len({map.size for map in maps}) > 1:
        return _picked_apart(node, maps, index, owner)

    (height, width), depth = maps[0].size, widths[owner]
    pixel, channel = np.divmod(first - starts[owner], depth)
    corner = np.array(np.divmod(pixel, width))
    down, across = (index[0, 0, -1, 0], index[0, 0, 0, -1]) - first[0]
    strides = np.maximum(
        (down // width, across) // depth[0] // np.maximum(np.subtract(size, 1), 1), 1
    )
    rows, columns = (np.arange(size[i]) * strides[i] for i in range(2))
    in_order = first[:, None, None] + depth[:, None, None] * np.add.outer(rows * width, columns)
    inside = np.all(np.add(corner.max(axis=1), (rows[-1], columns[-1])) < (height, width))
    taps = corner - corner.min(axis=1, keepdims=True)
    if not inside or taps.max() >= _WIDEST_GATHER or not np.array_equal(index[0], in_order):
        raise misarranged

    picks = np.cumsum([0, *widths])[owner] + channel
    if len(maps) == 1 and size == (height, width) and np.array_equal(picks, np.arange(widths[0])):
        return maps[0]
    window = Window(pair(taps.max(axis=1) + 1, 1), pair(strides, 1), pads=pair(-corner.min(1), 0))
    weights = np.zeros((1, len(picks), *window.kernel, widths.sum()), np.float32)
    weights[0, np.arange(len(picks)), taps[0], taps[1], picks] = 1
    kinds = ("Concat" if len(maps) > 1 else "Slice",)
    return node.layer(maps, size, weights, window=window, kinds=kinds)


def _picked_apart(node: Node, maps: tuple[Map, ...], index: np.ndarray, owner: np.ndarray) -> Map:
    """A layer's sources have one size, so maps that differ are cropped before they are joined."""
    parts: list[Map] = []
    joined = np.empty_like(index)
    for number in np.unique(owner):
        part = _data(maps, index[:, owner == number])
        if not isinstance(part, View):
            raise Misarranged("a channel of its input comes from several maps")
        parts.append(_picked(node, part, part.index))
        joined[:, owner == number] = channels_first(parts[-1]) + _starts(tuple(parts))[-2]
    return _picked(node, Mosaic(tuple(parts), joined), joined)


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
    if node.op == "Dropout" and node.setting(2, "training_mode"):
        raise Unsupported("it is in training mode")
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
@operator(
    *REARRANGES[1:],
    limits="with constant indices; the next layer gathers channels, and crops evenly",
)
def _rearrange(node: Node) -> list[Data]:
    """The operator itself moves the indices, so every opset's spelling works."""
    parts = node.inputs if node.op == "Concat" else [node.data()]
    if not all(isinstance(part, Data) for part in parts) or not node.result.size:
        raise Unsupported("a part of it is constant or empty")
    maps = tuple(dict.fromkeys(map for part in parts for map in _maps(part)))
    indices = [np.array(_reindexed(part.index, _maps(part), maps), float) for part in parts]
    moved = node.evaluate([*indices, *node.inputs[len(parts) :]])
    if not all(index.size for index in moved):
        raise Unsupported("a part of it is constant or empty")
    return [_data(maps, index.astype(np.int64)) for index in moved]
