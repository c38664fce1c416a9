"""Rewrites of the float graph that keep its meaning and shorten its schedule."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .graph import FloatLayer, Graph, Map, Window

Merge = Callable[[FloatLayer, FloatLayer], FloatLayer | None]
"""One layer that does the work of a layer and of its only reader, if there is one."""

LARGEST_POOL = 256
"""Each tap of a pool is a step in the program, so larger windows go an axis at a time."""


def _copies(layer: FloatLayer) -> bool:
    """Whether the sums are just the source's values, padded or not."""
    plain = replace(layer.window, pads=(0, 0)) == Window() and len(layer.sources) == 1
    return plain and layer.depthwise and bool(np.all(layer.weights == 1)) and not layer.bias.any()


def _pointwise(layer: FloatLayer) -> bool:
    """Whether each sum comes from the same pixel and channel of one source."""
    same_size = layer.sum_size == layer.sources[0].size
    return layer.window == Window() and layer.depthwise and len(layer.sources) == 1 and same_size


def fold_padding(first: FloatLayer, second: FloatLayer) -> FloatLayer | None:
    if not _copies(first) or first.activation or first.pooled or second.pool_pads:
        return None
    top, left = np.add(first.window.pads, second.window.pads).tolist()
    return replace(second, sources=first.sources, window=replace(second.window, pads=(top, left)))


def fold_scale_and_shift(first: FloatLayer, second: FloatLayer) -> FloatLayer | None:
    """Batch norm, a separate bias, or any other gain and offset by channel."""
    if not _pointwise(second) or second.pooled or first.activation or first.pooled:
        return None
    return replace(
        first,
        output=second.output,
        weights=first.weights * second.weights,
        bias=first.bias * second.weights.ravel() + second.bias,
        activation=second.activation,
    )


def fuse_activation(first: FloatLayer, second: FloatLayer) -> FloatLayer | None:
    function = second.activation
    if function is None or not (_copies(second) and _pointwise(second)) or second.pooled:
        return None
    if first.pooled and not function.increasing:
        return None
    both = first.activation.then(function) if first.activation else function
    return replace(first, output=second.output, activation=both)


def fuse_max_pool(first: FloatLayer, second: FloatLayer) -> FloatLayer | None:
    """Only where windows do not overlap: shared sums would be computed twice."""
    pool = second.pool
    if not (second.pooled and _copies(second) and _pointwise(second)) or second.activation:
        return None
    overlaps = any(pool.kernel[i] > pool.strides[i] for i in range(2))
    if first.pooled or second.pool_pads or overlaps or np.prod(pool.kernel) > 16:
        return None
    return replace(first, output=second.output, pool=pool)


MERGES: tuple[Merge, ...] = (fold_scale_and_shift, fuse_activation, fuse_max_pool, fold_padding)


def merge_layers(graph: Graph[FloatLayer]) -> Graph[FloatLayer]:
    readers = graph.readers()
    producers: dict[Map, FloatLayer] = {}
    for layer in graph.layers:
        source = layer.sources[0]
        if len(layer.sources) == 1 and readers[source] == 1 and source in producers:
            first = producers[source]
            if merged := next(filter(None, (merge(first, layer) for merge in MERGES)), None):
                del producers[source]
                layer = replace(merged, kinds=first.kinds + layer.kinds)
        producers[layer.output] = layer
    return replace(graph, layers=tuple(producers.values()))


def split_large_pools(graph: Graph[FloatLayer]) -> Graph[FloatLayer]:
    layers: list[FloatLayer] = []
    for layer in graph.layers:
        source, field = layer.sources[0], "pool" if layer.pooled else "window"
        window = getattr(layer, field)
        large = source.height * source.width > LARGEST_POOL and min(source.size) > 1
        if layer.macs or not large or window.kernel != source.size or layer.output.size != (1, 1):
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


PASSES = (split_large_pools, merge_layers)


def simplify(graph: Graph[FloatLayer]) -> Graph[FloatLayer]:
    for rewrite in PASSES:
        graph = rewrite(graph)
    return graph
