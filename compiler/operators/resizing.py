"""Operators that enlarge a map by a whole number."""

import numpy as np

from ..graph import Window
from ..maps import channels_first
from .layout import spatial
from .node import Data, Node, Unsupported, operator


def _spread(node: Node, height: int, width: int) -> tuple[int, int]:
    rows, columns = np.divide(node.result.shape[-2:], (height, width))
    if node.result.ndim != 4 or rows % 1 or columns % 1 or max(rows, columns) > 8:
        raise Unsupported("it does not enlarge height and width by whole numbers up to 8")
    return int(rows), int(columns)


@operator("Resize", "Upsample", limits="nearest neighbour, by whole numbers up to 8")
def _resize(node: Node) -> Data:
    source = spatial(node, node.data())
    spread = _spread(node, *source.size)
    # There are many ways to say which neighbour. Trying it settles whether pixels just repeat.
    probe = np.random.default_rng(0).random(node.inputs[0].index.shape).astype(np.float32)
    (resized,) = node.evaluate([probe, *node.inputs[1:]])
    if not np.array_equal(resized, probe.repeat(spread[0], axis=2).repeat(spread[1], axis=3)):
        raise Unsupported("it interpolates, or does not just repeat pixels")
    window = Window(spread, pads=(spread[0] - 1, spread[1] - 1))
    size = source.height * spread[0], source.width * spread[1]
    return node.view(node.by_channel((source,), size, window=window, spread=spread))


@operator("DepthToSpace", limits="blocks up to 8")
def _depth_to_space(node: Node) -> Data:
    source = spatial(node, node.data())
    spread = _spread(node, *source.size)
    (moved,) = node.evaluate([channels_first(source).astype(np.float64)])
    picks = moved[0, :, : spread[0], : spread[1]].astype(int)[:, ::-1, ::-1]
    weights = np.eye(source.channels, dtype=np.float32)[picks][None]
    window = Window(spread, pads=(spread[0] - 1, spread[1] - 1))
    size = source.height * spread[0], source.width * spread[1]
    return node.view(node.layer((source,), size, weights, window=window, spread=spread))
