"""Layers for any operator that mixes neighbours along each axis, however its weights vary.

With the source's pixels ``spread`` apart and a stride that has no factor in common with that, each
output meets the pixels at taps of its own. So one kernel holds the weights of every output.
"""

import math
from collections.abc import Iterator

import numpy as np

from ..graph import Window
from ..maps import Map, View
from .layout import spatial
from .node import Node, Unsupported, pair

MOST_SPREAD = 8
"""For a pattern that repeats. Each of its phases is an instruction."""

_MOST_TAPS = 16


def _matrices(node: Node, source: Map) -> list[np.ndarray]:
    """Output by input, for rows and for columns. They are found by trying the node."""
    shape, size = node.inputs[0].index.shape, pair(node.result.shape[2:], 1)
    channels = source.channels

    def run(probe: np.ndarray) -> np.ndarray:
        (result,) = node.evaluate([probe.astype(np.float32).reshape(shape), *node.inputs[1:]])
        return result.reshape(channels, *size)

    def matrix(axis: int) -> np.ndarray:
        length, columns = source.size[axis], []
        for first in range(0, length, channels):
            lines = np.expand_dims(np.eye(channels, length, first), 2 - axis)
            result = run(np.broadcast_to(lines, (channels, *source.size)))
            columns.append(result.take(size[1 - axis] // 2, 2 - axis))
        return np.concatenate(columns)[:length].T.round(6)

    if node.result.shape[:2] == (1, channels):
        rows, columns = matrix(0), matrix(1)
        probe = np.random.default_rng(0).random((channels, *source.size))
        if np.allclose(run(probe), rows @ probe @ columns.T, rtol=0, atol=1e-4) and rows.any():
            return [rows, columns]
    raise Unsupported("it does not just mix pixels along height and along width")


def _kernels(matrix: np.ndarray) -> Iterator[tuple[int, int, int, np.ndarray]]:
    """Each spread, stride, padding and kernel that gives the matrix."""
    outputs, inputs = matrix.shape
    output, pixel = np.nonzero(matrix)
    slope = np.polyfit(output, pixel, 1)[0] if np.ptp(output) else 1
    for spread in sorted({*range(1, MOST_SPREAD + 1), *range(outputs, outputs + 6)}):
        for stride in {max(math.floor(slope * spread) + extra, 1) for extra in (-1, 0, 1, 2)}:
            taps = np.arange(inputs) * spread - np.arange(outputs)[:, None] * stride
            pad = -taps[output, pixel].min()
            kernel = np.zeros(taps[output, pixel].max() + pad + 2)  # the last tap is for the rest
            kernel[taps[output, pixel] + pad] = matrix[output, pixel]
            rebuilt = kernel[np.clip(taps + pad, -1, len(kernel) - 1)]
            if np.allclose(rebuilt, matrix, rtol=0, atol=1e-5):
                yield spread, stride, int(pad), kernel[:-1]


def _along(node: Node, source: Map, axis: int, matrix: np.ndarray) -> Map:
    if np.array_equal(matrix, np.eye(source.size[axis])):
        return source

    def steps(choice: tuple[int, int, int, np.ndarray]) -> float:
        spread, taps = choice[0], math.ceil(len(choice[3]) / choice[0])
        return (
            min(spread, len(matrix)) * (4 + math.ceil(taps / 2)) if taps <= _MOST_TAPS else np.inf
        )

    best = min(_kernels(matrix), key=steps, default=None)
    if best is None or steps(best) == np.inf:
        raise Unsupported("each output mixes pixels that lie far apart")

    def on_axis(value: int, other: int) -> tuple[int, int]:
        return (other, value) if axis else (value, other)

    spread, stride, pad, kernel = best
    window = Window(on_axis(len(kernel), 1), on_axis(stride, 1), pads=on_axis(pad, 0))
    weights = np.tile(kernel.reshape(*window.kernel, 1), (1, source.channels, 1, 1, 1))
    fields = {"window": window, "spread": on_axis(spread, 1), "groups": source.channels}
    return node.layer((source,), on_axis(len(matrix), source.size[1 - axis]), weights, **fields)


def resample(node: Node) -> View:
    """A layer for the columns, then one for the rows."""
    source = spatial(node, node.data())
    rows, columns = _matrices(node, source)
    if node.result.dtype.kind != "f" and not all(np.isin(x, (0, 1)).all() for x in (rows, columns)):
        raise Unsupported("it interpolates integers")
    return node.view(_along(node, _along(node, source, 1, columns), 0, rows))
