"""Padding around height and width."""

from dataclasses import replace

import numpy as np

from ..graph import Window
from ..maps import channels_first, channels_last
from .layout import spatial
from .node import Data, Node, Unsupported, operator, pair
from .resampling import resample


@operator("Pad", limits="zeros, edges or reflections around height and width")
def _pad(node: Node) -> Data:
    data = node.data()
    amounts = np.zeros((2, data.index.ndim), int)
    amounts[:, node.setting(3, "axes", slice(None))] = np.reshape(node.setting(1, "pads"), (2, -1))
    if not amounts.any():
        return data
    if node.attributes.get("mode", b"constant") != b"constant" or amounts.min() < 0:
        return resample(node)
    if node.setting(2, "value"):
        raise Unsupported("it pads with a value other than zero")
    last = data.index.ndim == 4 and amounts[:, 1].any() and not amounts[:, 3].any()
    axes = slice(1, 3) if last else slice(2, None)
    if amounts.sum() != amounts[:, axes].sum():
        raise Unsupported("it pads the channels")
    source = spatial(node, replace(data, index=data.index.transpose(0, 3, 1, 2)) if last else data)
    window = Window(pads=pair(amounts[0, axes], 0))
    padded = node.by_channel((source,), pair(node.result.shape[axes], 1), window=window)
    return node.view(padded, channels_last if last else channels_first)
