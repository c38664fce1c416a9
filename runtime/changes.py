"""Decides which tiles of a frame differ enough from the held frame to be sent."""

import operator
from functools import reduce

import numpy as np

from cnnc.compiler.reach import TILE

_CONTRAST_SHARE = 0.2
_NOISE_MULTIPLE = 9
_NOISY_CONTRAST_SHARE = 0.3
_SAMPLE_STEP = 7


def _tiled(frame: np.ndarray) -> np.ndarray:
    """Rows of tiles, rows, and the bytes of each, with zeros up to whole tiles."""
    height, width, _ = frame.shape
    if height % TILE or width % TILE:
        frame = np.pad(frame, ((0, -height % TILE), (0, -width % TILE), (0, 0)))
    return frame.reshape(len(frame) // TILE, TILE, -1)


def changed_tiles(frame: np.ndarray, held: np.ndarray, threshold: int) -> np.ndarray:
    """Whether any value in each tile is more than ``threshold`` away from the held one."""
    over = (
        np.maximum(frame, held) - np.minimum(frame, held) > threshold
        if threshold
        else frame != held
    )
    # NumPy is slow at reducing a short last axis, so a tile's flags are read as words.
    words = np.bitwise_or.reduce(_tiled(over).view(f"u{TILE}"), axis=1)
    channels = frame.shape[2]
    return reduce(operator.or_, (words[:, first::channels] for first in range(channels))) != 0


def _merged(tiles: np.ndarray, frame: np.ndarray, held: np.ndarray) -> np.ndarray:
    """``frame`` in those tiles, and ``held`` elsewhere."""
    height, width, channels = frame.shape
    new, words = (_tiled(x).view(f"u{TILE}") for x in (frame, held.copy()))
    np.copyto(words, new, where=tiles.repeat(channels, axis=1)[:, None])
    return words.view(np.uint8).reshape(len(tiles) * TILE, -1, channels)[:height, :width]


class HeldFrame:
    """Follows a video to within a threshold at every pixel. With none given, it picks its own.

    Comparing with the held frame, and never the previous one, keeps slow drift from adding up.
    """

    def __init__(self, threshold: int | None) -> None:
        self._fixed = threshold
        self.largest_threshold = threshold or 0
        self._frame: np.ndarray | None = None
        self._previous: np.ndarray | None = None

    def update(self, frame: np.ndarray) -> np.ndarray:
        threshold = self._threshold(frame) if self._fixed is None else self._fixed
        self.largest_threshold = max(self.largest_threshold, threshold)
        held = frame if self._frame is None else self._frame
        self._frame = _merged(changed_tiles(frame, held, threshold), frame, held)
        return self._frame

    def _threshold(self, frame: np.ndarray) -> int:
        """A share of the contrast, raised above the noise only as far as the contrast allows.

        Quantiles keep a lamp in a dark scene from passing for contrast, and walkers for noise.
        """
        sample = frame[::_SAMPLE_STEP, ::_SAMPLE_STEP].astype(np.int16).ravel()
        contrast = _quantile(abs(sample - _quantile(sample, 0.5)), 0.9)
        noise = 0 if self._previous is None else _quantile(abs(sample - self._previous), 0.75)
        self._previous = sample
        above_noise = min(_NOISE_MULTIPLE * noise, _NOISY_CONTRAST_SHARE * contrast)
        return int(max(_CONTRAST_SHARE * contrast, above_noise))


def _quantile(values: np.ndarray, share: float) -> int:
    return int(np.bincount(values).cumsum().searchsorted(share * len(values)))
