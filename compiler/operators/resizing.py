"""Operators that change a map's size."""

import numpy as np

from ..graph import Window
from ..maps import channels_first
from .layout import spatial
from .node import Data, Node, Unsupported, operator, pair
from .resampling import MOST_SPREAD, resample


@operator("Resize", "Upsample", limits="of height and width: nearest, bilinear or bicubic")
def _resize(node: Node) -> Data:
    shape = node.data().index.shape
    spread = pair(np.floor_divide(node.result.shape[2:], shape[2:]), 1)
    if len(shape) != 4 or max(spread) > MOST_SPREAD:
        return resample(node)
    # There are many ways to say which neighbour. Trying it settles whether pixels just repeat.
    probe = np.random.default_rng(0).random(shape).astype(np.float32)
    (resized,) = node.evaluate([probe, *node.inputs[1:]])
    if not np.array_equal(resized, probe.repeat(spread[0], axis=2).repeat(spread[1], axis=3)):
        return resample(node)
    window = Window(spread, pads=(spread[0] - 1, spread[1] - 1))
    source, size = spatial(node, node.data()), pair(node.result.shape[2:], 1)
    return node.view(node.by_channel((source,), size, window=window, spread=spread))


@operator("DepthToSpace", limits="blocks up to 8")
def _depth_to_space(node: Node) -> Data:
    source = spatial(node, node.data())
    spread = (node.attributes["blocksize"],) * 2
    if spread[0] > MOST_SPREAD:
        raise Unsupported(f"its blocks are above {MOST_SPREAD}")
    (moved,) = node.evaluate([channels_first(source).astype(np.float64)])
    picks = moved[0, :, : spread[0], : spread[1]].astype(int)[:, ::-1, ::-1]
    weights = np.eye(source.channels, dtype=np.float32)[picks][None]
    window = Window(spread, pads=(spread[0] - 1, spread[1] - 1))
    size = source.height * spread[0], source.width * spread[1]
    return node.view(node.layer((source,), size, weights, window=window, spread=spread))
