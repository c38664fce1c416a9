"""Rewrites of the float graph that keep its meaning, and shorten its schedule or round less."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cnnc.hw.config import EngineConfig
from cnnc.hw.isa import INSTRUCTION, program_words, step_layout

from .graph import LARGEST_POOL, LONGEST_SUM, FloatLayer, Graph, Window, padded_channels
from .maps import Map
from .reference import real_taps

Merge = Callable[[FloatLayer, FloatLayer], FloatLayer | None]
"""One layer that does the work of a layer and of its only reader, if there is one."""

_LARGEST_FUSED_POOL = 16
"""A fused pool repeats the layer's steps in the program for each of its taps."""

_MOST_TERMS = 6
"""Each term of a sum stays in memory until then, and costs a read."""


def _copies(layer: FloatLayer) -> bool:
    """Whether the sums are just the source's values in their places, padded or not."""
    return layer.copies and layer.depthwise and replace(layer.window, pads=(0, 0)) == Window()


def fold_padding(first: FloatLayer, second: FloatLayer) -> FloatLayer | None:
    pads_only = _copies(first) and not first.activation and not first.pooled
    if not pads_only or second.pool_pads or second.spread != (1, 1):
        return None
    pads, size = np.array(first.window.pads), first.output.size
    crops = pads.min() < 0 or np.any(pads + first.sources[0].size > size)
    if crops and second.window.overhangs(size, second.sum_size):
        return None  # what was cut off would show in place of the padding
    top, left = (pads + second.window.pads).tolist()
    return replace(second, sources=first.sources, window=replace(second.window, pads=(top, left)))


def fold_scale_and_shift(first: FloatLayer, second: FloatLayer) -> FloatLayer | None:
    """Batch norm, a separate bias, or any other gain and offset by channel."""
    if not second.pointwise or second.pooled or first.activation or first.pooled:
        return None
    if second.macs and not first.macs:  # a layer with MACs is taken to have just one source
        return None
    return replace(
        first,
        output=second.output,
        weights=first.weights * second.weights,
        bias=first.bias * second.weights.ravel() + second.bias,
        activation=second.activation,
        macs=first.macs + second.macs,
    )


def fold_linear_pair(first: FloatLayer, second: FloatLayer) -> FloatLayer | None:
    """A 1x1 convolution after one with no activation, where together they have fewer weights."""
    dense = all(x.macs and x.groups == 1 and not x.pooled for x in (first, second))
    in_place = second.window == Window() and second.sum_size == first.output.size
    together = first.weights[0, 0].size * second.output.channels
    smaller = together < first.weights.size + second.weights.size
    if not (dense and in_place and smaller) or first.activation or second.spread != (1, 1):
        return None
    matrix = second.weights[0, :, 0, 0]
    return replace(
        first,
        output=second.output,
        weights=np.tensordot(matrix, first.weights[0], 1)[None],
        bias=matrix @ first.bias + second.bias,
        activation=second.activation,
        macs=first.macs + second.macs,
    )


def fuse_activation(first: FloatLayer, second: FloatLayer) -> FloatLayer | None:
    function = second.activation
    if function is None or not (_copies(second) and second.pointwise) or second.pooled:
        return None
    if first.pooled and not function.increasing:
        return None
    both = first.activation.then(function) if first.activation else function
    return replace(first, output=second.output, activation=both)


def fuse_max_pool(first: FloatLayer, second: FloatLayer) -> FloatLayer | None:
    """Only where windows do not overlap: shared sums would be computed twice."""
    pool = second.pool
    if not (second.pooled and _copies(second) and second.pointwise) or second.activation:
        return None
    overlaps = any(pool.kernel[i] > pool.strides[i] for i in range(2))
    plain = not first.pooled and first.spread == (1, 1)
    if not plain or second.pool_pads or overlaps or math.prod(pool.kernel) > _LARGEST_FUSED_POOL:
        return None
    return replace(first, output=second.output, pool=pool)


def adopt_encoding(first: FloatLayer, second: FloatLayer) -> FloatLayer | None:
    """A copy that only states an encoding."""
    if not (_copies(second) and second.pointwise) or second.activation or second.pooled:
        return None
    return replace(first, output=second.output)


MERGES: tuple[Merge, ...] = (
    adopt_encoding,
    fuse_activation,
    fold_scale_and_shift,
    fold_linear_pair,
    fuse_max_pool,
    fold_padding,
)


def merge_layers(graph: Graph[FloatLayer]) -> Graph[FloatLayer]:
    """A map whose encoding the model states is only merged with a pool, which keeps it."""
    readers = graph.readers()
    producers: dict[Map, FloatLayer] = {}
    for layer in graph.layers:
        first = producers.get(layer.sources[0])
        if first and len(layer.sources) == 1 == readers[first.output]:
            allowed = (fuse_max_pool,) * (not layer.encoding) if first.encoding else MERGES
            if merged := next(filter(None, (merge(first, layer) for merge in allowed)), None):
                del producers[first.output]
                encoding = first.encoding or layer.encoding
                layer = replace(merged, kinds=first.kinds + layer.kinds, encoding=encoding)
        producers[layer.output] = layer
    return replace(graph, layers=tuple(producers.values()))


def _adds(layer: FloatLayer) -> bool:
    """Whether it sums maps of its own shape, of which the model states no encoding."""
    shapes = {source.shape for source in layer.sources}
    in_place = layer.window == Window() and shapes == {layer.output.shape} and not layer.pooled
    plain = not (layer.product or layer.encoding) and layer.spread == (1, 1)
    return len(layer.sources) > 1 and layer.depthwise and in_place and plain


def flatten_sums(graph: Graph[FloatLayer]) -> Graph[FloatLayer]:
    """A sum reads the terms of an earlier one, so roundings do not pile up along residuals."""
    sums: dict[Map, FloatLayer] = {}
    layers = []
    for layer in graph.layers:
        for source in layer.sources if _adds(layer) else ():
            if not (earlier := sums.get(source)):
                continue
            index = layer.sources.index(source)
            terms = (*layer.sources[:index], *layer.sources[index + 1 :], *earlier.sources)
            if len(set(terms)) == len(terms) <= _MOST_TERMS:
                gain, others = layer.weights[index], np.delete(layer.weights, index, 0)
                weights = np.concatenate([others, earlier.weights * gain])
                bias = layer.bias + earlier.bias * gain.ravel()
                layer = replace(layer, sources=terms, weights=weights, bias=bias)
        if _adds(layer) and not layer.activation:
            sums[layer.output] = layer
        layers.append(layer)
    return replace(graph, layers=tuple(layers)).pruned()


def drop_blind_taps(layer: FloatLayer) -> FloatLayer:
    """Weights that only ever meet padding would coarsen the steps of the others and the bias."""
    if not layer.macs or not layer.window.overhangs(layer.sources[0].size, layer.sum_size):
        return layer
    rows, columns = (
        np.isin(range(side), [taps for taps, _ in real_taps(layer, axis)])
        for axis, side in enumerate(layer.window.kernel)
    )
    seeing = np.outer(rows, columns)[:, :, None]
    return layer if seeing.all() else replace(layer, weights=layer.weights * seeing)


def split_long_sums(graph: Graph[FloatLayer], longest: int) -> Graph[FloatLayer]:
    """A group's weights must be on chip together, so a huge kernel is summed a band at a time."""
    layers: list[FloatLayer] = []
    for layer in graph.layers:
        window, inputs = layer.window, layer.weights.shape[-1]
        count = math.prod(window.kernel) * padded_channels(inputs)
        rows = max(longest * window.kernel[0] // count, 1)
        if not layer.macs or rows >= window.kernel[0]:
            layers.append(layer)
            continue
        tops = range(0, window.kernel[0], rows)
        for top in tops:
            weights = layer.weights[:, :, top : top + rows]
            pads = window.pads[0] - top * window.dilations[0], window.pads[1]
            part = replace(
                layer,
                output=replace(layer.output, name=f"{layer.output.name}/{top}"),
                weights=weights,
                bias=layer.bias * (top == 0),
                window=replace(window, kernel=weights.shape[2:4], pads=pads),
                macs=layer.macs * weights.shape[2] // window.kernel[0],
            )
            layers.append(part)
        channels = layer.output.channels
        total = FloatLayer(
            name=layer.name,
            kinds=("Sum",),
            sources=tuple(part.output for part in layers[-len(tops) :]),
            output=layer.output,
            weights=np.ones((len(tops), channels, 1, 1, 1), np.float32),
            bias=np.zeros(channels, np.float32),
            sum_size=layer.sum_size,
            groups=channels,
        )
        layers.append(total)
    return replace(graph, layers=tuple(layers))


def split_large_pools(graph: Graph[FloatLayer]) -> Graph[FloatLayer]:
    layers: list[FloatLayer] = []
    for layer in graph.layers:
        source, field = layer.sources[0], "pool" if layer.pooled else "window"
        window = getattr(layer, field)
        large = source.height * source.width > LARGEST_POOL and min(source.size) > 1
        is_global = window.kernel == source.size and layer.output.size == (1, 1)
        if not (large and is_global and (layer.pooled or layer.averages)) or layer.macs:
            layers.append(layer)
            continue
        row = Map(f"{layer.output.name}/columns", 1, source.width, source.channels)
        for reads, output, kernel in (
            (source, row, (source.height, 1)),
            (row, layer.output, (1, source.width)),
        ):
            taps = (1, 1) if layer.pooled else kernel
            weights = np.full((1, source.channels, *taps, 1), 1 / np.prod(taps), np.float32)
            sum_size = reads.size if layer.pooled else output.size
            part = replace(
                layer, sources=(reads,), output=output, weights=weights, sum_size=sum_size
            )
            layers.append(replace(part, **{field: Window(kernel)}))  # type: ignore[arg-type]
    return replace(graph, layers=tuple(layers))


def simplify(graph: Graph[FloatLayer], engine: EngineConfig) -> Graph[FloatLayer]:
    room = engine.program_words - program_words(INSTRUCTION)
    steps = room // program_words(step_layout(engine.taps))
    longest = min(LONGEST_SUM, steps * engine.taps * engine.lanes)
    graph = flatten_sums(merge_layers(split_long_sums(split_large_pools(graph), longest)))
    return replace(graph, layers=tuple(map(drop_blind_taps, graph.layers)))
