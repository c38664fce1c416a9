"""The NumPy reference: it defines every integer result, and knows nothing of the schedule.

Arrays are samples, height, width, channels.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import as_strided
from threadpoolctl import ThreadpoolController

from cnnc.hw.isa import GUARD_BITS, MANTISSA_POINT

from .graph import FixedLayer, Graph, Layer, Window
from .host import HostStep
from .maps import Map, Pair

_PATCH_ELEMENTS = 1 << 20
"""Samples are taken in chunks whose patches stay about this small, and so in the cache."""

one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")
"""These products are too small to share out, and on a busy machine trying is 50 times slower."""


def patches(
    x: np.ndarray, window: Window, size: Pair, pad: np.ndarray | float, spread: Pair = (1, 1)
) -> np.ndarray:
    """A view of samples, rows, columns, kernel rows, kernel columns, channels."""
    if spread != (1, 1) or window.overhangs(x.shape[1:3], size):
        top, left = (max(amount, 0) for amount in window.pads)
        rows, columns = ((x.shape[1 + i] - 1) * spread[i] + 1 for i in range(2))
        height, width = max(window.reach(0, size[0]), rows), max(window.reach(1, size[1]), columns)
        padded = np.empty((len(x), top + height, left + width, x.shape[3]), x.dtype)
        padded[:] = pad
        padded[:, top : top + rows : spread[0], left : left + columns : spread[1]] = x
        x = padded[:, top - window.pads[0] :, left - window.pads[1] :]
    sample, row, column, channel = x.strides
    outputs = row * window.strides[0], column * window.strides[1]
    taps = row * window.dilations[0], column * window.dilations[1]
    shape = len(x), *size, *window.kernel, x.shape[3]
    return as_strided(x, shape, (sample, *outputs, *taps, channel), writeable=False)


def real_taps(layer: Layer, axis: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each output's first tap that lands on a pixel and that pixel, then its second, and so on.

    An output that has no more gets the tap after the kernel's last.
    """
    window, taps = layer.window, layer.window.kernel[axis]
    starts = np.arange(layer.sum_size[axis]) * window.strides[axis] - window.pads[axis]
    places = np.add.outer(starts, np.arange(taps) * window.dilations[axis])
    pixels, between = np.divmod(places, layer.spread[axis])
    real = (between == 0) & (pixels >= 0) & (pixels < layer.sources[0].size[axis])
    first = np.argsort(~real, axis=1, kind="stable")[:, : max(real.sum(axis=1).max(), 1)]
    real, pixels = (np.take_along_axis(values, first, 1) for values in (real, pixels))
    return list(zip(np.where(real, first, taps).T, (pixels * real).T, strict=True))


def _spread_depthwise_sums(
    layer: Layer, x: np.ndarray, weights: np.ndarray, pad: np.ndarray | float
) -> np.ndarray:
    """Nearly every tap sees padding, so this starts from all of them doing so."""
    kernel = np.pad(weights[..., 0].transpose(1, 2, 0), ((0, 1), (0, 1), (0, 0)))
    above_pad = x.astype(weights.dtype) - pad
    sums = np.tile(kernel.sum(axis=(0, 1)) * pad, (len(x), *layer.sum_size, 1))
    for (row_taps, rows), (column_taps, columns) in product(*map(real_taps, [layer] * 2, (0, 1))):
        sums += above_pad[:, rows[:, None], columns] * kernel[row_taps[:, None], column_taps]
    return sums


def _chunk_sums(
    layer: Layer, x: np.ndarray, weights: np.ndarray, pad: np.ndarray | float
) -> np.ndarray:
    if layer.depthwise and layer.spread != (1, 1):
        return _spread_depthwise_sums(layer, x, weights, pad)
    windows = patches(
        x.astype(weights.dtype, copy=False), layer.window, layer.sum_size, pad, layer.spread
    )
    if layer.depthwise and layer.groups > 1:
        return np.einsum("nyxijc,ijc->nyxc", windows, weights[..., 0].transpose(1, 2, 0).copy())
    by_group = zip(np.split(windows, layer.groups, 5), np.split(weights, layer.groups), strict=True)
    sums = [part.reshape(-1, w[0].size) @ w.reshape(len(w), -1).T for part, w in by_group]
    return (sums[0] if len(sums) == 1 else np.hstack(sums)).reshape(*windows.shape[:3], -1)


def convolve(
    layer: Layer, sources: Sequence[np.ndarray], weights: np.ndarray, pad: np.ndarray | float
) -> np.ndarray:
    """The layer's sums without their bias, in the type of ``weights``."""
    if layer.joins:
        sources = [np.concatenate(sources, axis=3)]
    per_sample = np.prod(layer.sum_size) * np.prod(layer.window.kernel) * sources[0].shape[3]
    step = max(_PATCH_ELEMENTS // per_sample, 1)

    def chunks() -> Iterator[np.ndarray]:
        for first in range(0, len(sources[0]), step):
            terms = zip(sources, weights, strict=True)
            total, *rest = (_chunk_sums(layer, x[first : first + step], w, pad) for x, w in terms)
            yield sum(rest, total)

    return next(chunks()) if len(sources[0]) <= step else np.concatenate(list(chunks()))


def max_pool(layer: Layer, x: np.ndarray) -> np.ndarray:
    if not layer.pooled:
        return x
    lowest = -np.inf if x.dtype.kind == "f" else 0
    return patches(x, layer.pool, layer.output.size, lowest).max(axis=(3, 4))


def largest_sums(weights: np.ndarray) -> np.ndarray:
    """For each output channel, a bound on every partial sum of int8 ``weights`` times bytes."""
    return 255 * np.abs(weights, dtype=np.int64).sum(axis=(0, 2, 3, 4))


def exact_weights(weights: np.ndarray) -> np.ndarray:
    """Integer weights as floats wide enough to sum exactly. BLAS is far faster than integers."""
    return weights.astype(np.float32 if largest_sums(weights).max() < 1 << 24 else np.float64)


def requantise(layer: FixedLayer, sums: np.ndarray) -> np.ndarray:
    """16-bit results. Every step is exact in float64, as no value needs more than 40 bits."""
    value = sums + layer.bias.astype(np.float64)
    value *= 2.0 ** (GUARD_BITS - 2 * layer.shift.astype(int))
    shifted = np.clip(value, 0, 0xFFFF, out=value).astype(np.uint32)
    shifted *= layer.mantissa
    shifted >>= MANTISSA_POINT
    return np.minimum(shifted, 0xFFFF, out=shifted)


def finish(layer: FixedLayer, results: np.ndarray) -> np.ndarray:
    """From the requantiser's results to the stored map."""
    if layer.wide:
        return results.astype(np.uint16)
    high = (results >> 8).astype(np.uint8)
    return max_pool(layer, high if layer.table is None else layer.table[high])


class Reference:
    """Evaluates a fixed-point graph."""

    def __init__(self, graph: Graph[FixedLayer]) -> None:
        self.graph = graph
        self._order = graph.in_order()
        self._weights = {layer: exact_weights(layer.weights) for layer in graph.layers}

    @one_thread
    def run(self, samples: np.ndarray) -> dict[Map, np.ndarray]:
        """Every map of the graph, for uint8 ``samples``."""
        maps = {self.graph.input: samples}
        for node in self._order:
            sources = [maps[source] for source in node.sources]
            if isinstance(node, HostStep):
                maps[node.output] = node.run_stored(sources)
            else:
                sums = convolve(node, sources, self._weights[node], node.pad)
                maps[node.output] = finish(node, requantise(node, sums))
        return maps
