"""What each layer makes of one sample, in float and in fixed point, as pictures."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .graph import FloatLayer, Graph
from .host import HostStep
from .maps import Map
from .model import Model
from .quantiser import finish_float
from .reference import Reference, convolve, one_thread

CHANNELS = 4
_LONGEST_SIDE = 64
_LONGEST_STRIP = 256


@dataclass(frozen=True)
class Preview:
    """Pictures are channels, rows, columns of bytes, each channel stretched to its own range."""

    layer: str
    channels: list[int]
    """Those shown. Empty for a map of one pixel, whose channels are shown in a row."""
    original: np.ndarray
    fixed: np.ndarray


def stand_in(map: Map) -> np.ndarray:
    """For want of a real sample, a test card: a ramp, a disc and bars."""
    y, x, channel = np.indices(map.shape) / np.reshape(map.shape, (3, 1, 1, 1))
    card = np.where(np.hypot(x - 0.35, y - 0.4) < 0.22, 0.95, (x + y + channel) / 3)
    return (255 * np.where((x > 0.65) & (y * 8 % 2 > 1), 0.05, card)).astype(np.uint8)


@one_thread
def _float_maps(graph: Graph[FloatLayer], sample: np.ndarray) -> dict[Map, np.ndarray]:
    maps = {graph.input: sample[None]}
    for node in graph.in_order():
        sources = [maps[source] for source in node.sources]
        if isinstance(node, HostStep):
            maps[node.output] = node.run(sources)
        else:
            sums = convolve(node, sources, node.weights, 0.0) + node.bias
            maps[node.output] = finish_float(node, sums)
    return maps


def previews(
    graph: Graph[FloatLayer],
    model: Model,
    stored: np.ndarray,
    tensors: dict[str, np.ndarray] | None,
) -> Iterator[Preview]:
    """Of the input and of each layer. ``stored`` is the sample, and ``tensors`` its originals."""
    fixed = model.quantised.graph
    if not fixed.layers:
        return
    decoded = model.quantised.encodings[fixed.input].decode(stored)
    floats = _float_maps(graph, model.interface.frame(tensors) if tensors else decoded)
    bytes_ = Reference(fixed).run(stored[None])
    for name, map in [("input", fixed.input), *((x.name, x.output) for x in fixed.layers)]:
        pair, channels = [floats[map][0], bytes_[map][0]], []
        if map.size == (1, 1):
            pair = [values[:, :, :_LONGEST_STRIP] for values in pair]
        else:
            liveliest = np.argsort(-pair[0].std(axis=(0, 1)), kind="stable")
            channels = sorted(liveliest[:CHANNELS].tolist())
            step = -(-max(map.size) // (_LONGEST_STRIP if 1 in map.size else _LONGEST_SIDE))
            pair = [values[::step, ::step, channels].transpose(2, 0, 1) for values in pair]
        yield Preview(name, channels, _stretched(pair[0]), _stretched(pair[1]))


def _stretched(pictures: np.ndarray) -> np.ndarray:
    values = np.nan_to_num(pictures.astype(np.float32), posinf=0, neginf=0)
    values -= values.min(axis=(1, 2), keepdims=True)
    top = values.max(axis=(1, 2), keepdims=True)
    return np.rint(255 * values / np.where(top, top, 1)).astype(np.uint8)
