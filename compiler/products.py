"""A product of two maps, for an engine that multiplies only by weights.

It is a difference of squares, which tables give: ``u v = ((u + v) / 2)² - ((u - v) / 2)²``.
"""

from dataclasses import replace

import numpy as np

from .graph import FloatLayer, Function, Window
from .maps import Map
from .ranges import magnitudes

_SQUARE = Function(np.square, domain=(-1.0, 127 / 128))


def quarter_squares(layer: FloatLayer, first: np.ndarray, second: np.ndarray) -> list[FloatLayer]:
    """The layers that stand in for a product, given its sources' values on the samples.

    The second is taken about its middle, so the squares only carry its swing. Where the first
    is zero they cancel exactly. They clip only if both factors pass their range at once.
    """

    def by_channel(*gains: np.ndarray) -> np.ndarray:
        return np.array(gains, np.float32)[:, :, None, None, None]

    middle = (second.min(axis=(0, 1, 2)) + second.max(axis=(0, 1, 2))) / 2
    size, swing = magnitudes(first), magnitudes(second - middle)
    plain = replace(layer, product="")
    squares = [
        replace(
            plain,
            kinds=("Mul",),
            output=Map(f"{layer.output.name}/square{sign:+}", *layer.sum_size, len(size)),
            weights=by_channel(0.5 / size, sign * 0.5 / swing),
            bias=-sign * 0.5 * middle / swing,
            activation=_SQUARE,
            pool=Window(),
            encoding=None,
        )
        for sign in (1, -1)
    ]
    weights = by_channel(size * swing, -size * swing, middle) * layer.weights[0]
    sources = (*(square.output for square in squares), layer.sources[0])
    return [*squares, replace(plain, sources=sources, weights=weights)]
