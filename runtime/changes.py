"""Decides which tiles of a frame differ enough from the held frame to be sent."""

import numpy as np

from cnnc.compiler.reach import TILE

_CONTRAST_SHARE = 0.45
_NOISE_MULTIPLE = 6
_NOISY_CONTRAST_SHARE = 0.6
_SAMPLE_STEP = 7


def changed_tiles(frame: np.ndarray, held: np.ndarray, threshold: int) -> np.ndarray:
    """Whether any value in each tile is more than ``threshold`` away from the held one."""
    height, width, channels = frame.shape
    over = (np.maximum(frame, held) - np.minimum(frame, held) > threshold).reshape(height, -1)
    # Whole rows at a time: NumPy is slow at reducing a short last axis.
    rows = over[::TILE].copy()
    for offset in range(1, TILE):
        part = over[offset::TILE]
        rows[: len(part)] |= part
    return np.logical_or.reduceat(rows, np.arange(0, width * channels, TILE * channels), axis=1)


def tile_pixels(tiles: np.ndarray, frame: np.ndarray) -> np.ndarray:
    height, width, _ = frame.shape
    return tiles.repeat(TILE, axis=1)[:, :width].repeat(TILE, axis=0)[:height, :, None]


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
        held = frame.copy() if self._frame is None else self._frame.copy()
        np.copyto(held, frame, where=tile_pixels(changed_tiles(frame, held, threshold), frame))
        self._frame = held
        return held

    def _threshold(self, frame: np.ndarray) -> int:
        """A share of the contrast, raised above the noise only as far as the contrast allows.

        Medians keep a lamp in a dark scene from passing for contrast, and walkers for noise.
        """
        sample = frame[::_SAMPLE_STEP, ::_SAMPLE_STEP].astype(np.int16).ravel()
        contrast = _median(abs(sample - _median(sample)))
        noise = 0 if self._previous is None else _median(abs(sample - self._previous))
        self._previous = sample
        above_noise = min(_NOISE_MULTIPLE * noise, _NOISY_CONTRAST_SHARE * contrast)
        return int(max(_CONTRAST_SHARE * contrast, above_noise))


def _median(values: np.ndarray) -> int:
    return int(np.searchsorted(np.bincount(values).cumsum(), len(values) / 2))
