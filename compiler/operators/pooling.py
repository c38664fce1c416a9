"""Max and average pools."""

import math
from dataclasses import astuple

import numpy as np

from ..graph import LARGEST_POOL, TALLEST_KERNEL, Window
from ..maps import Map, Pair, View
from .layout import single, spatial
from .node import Data, Node, Unsupported, operator, pair
from .resampling import resample


def _pool(node: Node, source: Map, window: Window, size: Pair) -> Map:
    if "Max" in node.op:
        if min(window.kernel) > 1 and math.prod(window.kernel) > LARGEST_POOL and size != (1, 1):
            settings = zip(astuple(window), (1, 1, 1, 0), strict=True)
            down, across = zip(*(((y, none), (none, x)) for (y, x), none in settings), strict=True)
            source = _pool(node, source, Window(*down), (size[0], source.width))
            window = Window(*across)
        return node.by_channel((source,), size, pool=window, sum_size=source.size)
    return node.by_channel((source,), size, 1 / np.prod(window.kernel), window=window)


@operator("MaxPool", "AveragePool", limits="1-D or 2-D")
def _windowed_pool(node: Node) -> Data:
    source, get = spatial(node, node.data()), node.attributes.get
    window, size = node.window(source, get("kernel_shape"))
    if node.op == "AveragePool" and window.overhangs(source.size, size):
        # With ceil_mode, a window may reach past the padding too.
        ends = np.add(source.size, pair(get("pads", [])[node.result.ndim - 2 :], 0))
        beyond = get("ceil_mode", 0) and any(window.reach(i, size[i]) > ends[i] for i in range(2))
        if beyond or not get("count_include_pad", 0):
            return resample(node)  # its divisor changes at the edges
    return node.view(_pool(node, source, window, size))


def _shrunk(node: Node, source: Map) -> Map:
    """A smaller map with the same mean or maximum. Windows at its end may reach into padding."""
    kernel = pair([32 if side > TALLEST_KERNEL else 1 for side in source.size], 1)
    window, size = Window(kernel, kernel), pair(np.ceil(np.divide(source.size, kernel)), 1)
    if "Max" in node.op:
        return _pool(node, source, window, size)
    return node.by_channel((source,), size, math.prod(size) / math.prod(source.size), window=window)


@operator("GlobalAveragePool", "GlobalMaxPool")
@operator("ReduceMean", "ReduceMax", limits="over height and width")
def _global_pool(node: Node) -> Data:
    view = single(node, node.data())
    source, axes = view.map, node.setting(1, "axes", ())
    if node.op.startswith("Global"):
        axes = range(2, view.index.ndim)
    channel, pixel = view.index % source.channels, view.index // source.channels
    lowest, highest = (pick(channel, axis=tuple(axes)) for pick in (np.min, np.max))
    pixels = source.height * source.width
    all_pixels = node.result.size * pixels == pixel.size and np.ptp(np.bincount(pixel.ravel())) == 0
    if not all_pixels or lowest.size != node.result.size or not np.array_equal(lowest, highest):
        raise Unsupported("it does not reduce exactly the height and width")
    while max(source.size) > TALLEST_KERNEL:
        source = _shrunk(node, source)
    pooled = _pool(node, source, Window(source.size), (1, 1))
    return View(pooled, lowest.reshape(node.result.shape))
