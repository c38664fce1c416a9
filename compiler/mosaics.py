"""Calibration pictures made of several smaller ones.

Photographs show things close up. A camera's many small things drive some channels much further.
"""

from itertools import cycle, islice

import numpy as np

_SIDES = (2, 2, 4)


def with_mosaics(pictures: np.ndarray, most: int) -> np.ndarray:
    """At most ``most`` maps, of which a third are mosaics."""
    count = min(len(pictures) // 2, most // 3)
    _, height, width, channels = pictures.shape
    random = np.random.default_rng(0)

    def mosaic(side: int) -> np.ndarray:
        tiles = pictures[np.resize(random.permutation(len(pictures)), (side, side))]
        blocks = tiles.swapaxes(1, 2).reshape(height, side, width, side, channels)
        return blocks.mean(axis=(1, 3))

    kept = np.linspace(0, len(pictures) - 1, min(len(pictures), most - count)).astype(int)
    return np.array([*pictures[kept], *map(mosaic, islice(cycle(_SIDES), count))])
