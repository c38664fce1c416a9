"""What the layers that read a map need of its encoding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .graph import FloatLayer
from .maps import Encoding, Map

_MOST_COARSENING = 8


@dataclass(frozen=True, eq=False)
class Use:
    final: bool
    """No layer reads it: only the host does."""
    padded: bool
    """One pads it, and the engine's padding is the same byte for all channels."""
    importance: np.ndarray
    """How much an error in each channel weighs in their sums."""
    dense: Sequence[FloatLayer]
    """Its readers, if they all mix every channel with weights that are yet to be rounded."""

    def coarsening(self, encoding: Encoding, values: np.ndarray) -> np.ndarray:
        """For each channel's step, the factor with which the readers' sums have the least error.

        They take the step into their weights, and a weight of one or two rounds far worse than
        the values do. No weight becomes the largest of its sum, which would coarsen the others.
        """
        scale = encoding.scale
        if not self.dense:
            return np.ones_like(scale)
        room, rounding = np.full_like(scale, _MOST_COARSENING), 0
        for layer in self.dense:
            peaks = abs(layer.weights[0]).max(axis=(1, 2)) * scale
            largest = peaks.max(axis=1, keepdims=True) + 1e-30
            room = np.minimum(room, 1 / ((peaks / largest).max(axis=0) + 1e-30))
            rounding += np.square(largest / 127).sum() * np.prod(layer.window.kernel)
        best = (values.var(axis=(0, 1, 2)) * rounding / (self.importance + 1e-30)) ** 0.25 / scale
        # A range that leaves zero out would move away from its values.
        return np.where(abs(encoding.zero - 127.5) < 128, np.minimum(best, room).clip(1), 1)


def is_padded(map: Map, readers: list[FloatLayer]) -> bool:
    return any(x.spread != (1, 1) or x.window.overhangs(map.size, x.sum_size) for x in readers)


def use_of(map: Map, readers: list[FloatLayer], *, host_reads: bool) -> Use:
    importance = np.zeros(map.channels)
    for layer in readers:
        grouped = layer.weights.reshape(
            len(layer.weights), layer.groups, -1, layer.weights.shape[-1]
        )
        by_input = np.einsum("tgoi,tgoi->tgi", grouped, grouped).ravel()
        first = sum(source.channels for source in layer.sources[: layer.sources.index(map)])
        importance += by_input[first : first + map.channels]
    dense = not host_reads and all(x.macs and x.groups == 1 and not x.encoding for x in readers)
    return Use(not readers, is_padded(map, readers), importance, readers if dense else ())
