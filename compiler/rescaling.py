"""A layer that only rescales the input needs no work: the frame's bytes get a new meaning."""

import numpy as np

from .graph import FloatLayer, Graph
from .maps import Encoding
from .uses import is_padded

_COARSEST = 4
"""A model's own input quantiser is left out if its step is at most so many of the frame's."""


def rescaled_input(
    graph: Graph[FloatLayer], layer: FloatLayer, readers: list[FloatLayer], frame: Encoding
) -> Encoding | None:
    """What the frame's bytes mean as the layer's output, if its readers can take them so."""
    plain = layer.pointwise and not (layer.activation or layer.pooled or layer.macs)
    if layer.sources != (graph.input,) or not plain or layer.weights.min() <= 0:
        return None
    if len(readers) < graph.readers()[layer.output]:
        return None
    scale = frame.scale * layer.weights.ravel()
    meaning = Encoding(scale, np.round(frame.zero - layer.bias / scale, 3))

    pad = np.rint(meaning.zero)
    can_pad = pad.min() >= 0 and pad.max() <= 255 and (len(pad) == 3 or not np.ptp(pad))
    if not can_pad and is_padded(layer.output, readers):
        return None
    if stated := layer.encoding:
        ends = stated.encode(meaning.decode(np.array([[0], [255]], np.uint8)))
        fits = ends.min() >= 0 and ends.max() <= 255 and np.all(stated.scale <= _COARSEST * scale)
        # A reader with no range of its own may count on inheriting this one.
        if not (fits and all(reader.encoding for reader in readers)):
            return None
    return meaning
