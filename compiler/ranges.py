"""Chooses what a map's stored values mean, from its float values on the calibration samples."""

import numpy as np

from .graph import Function
from .maps import Encoding

_CHANNEL_HEADROOM = 1.25
_NARROWEST = 0.25
"""No channel's range is less than this share of its map's: it may be livelier on other data."""


def uniform(scale: float, zero: float, channels: int) -> Encoding:
    return Encoding(np.full(channels, float(scale)), np.full(channels, float(zero)))


def span(low: float, high: float, channels: int, top: int = 255) -> Encoding:
    """Covers ``low`` to ``high``, with zero exact so that it can be the padding."""
    low, high = min(float(low), 0), max(float(high), 0)
    scale = (high - low) / top or 1.0
    return uniform(scale, np.rint(-low / scale), channels)


def input_encoding(samples: np.ndarray) -> Encoding:
    """Values that already lie on a grid of bytes, such as scaled pixels, stay exact."""
    channels = samples.shape[-1]
    spanned = span(samples.min(), samples.max(), channels)
    levels = np.union1d(samples, [0]).astype(np.float64)
    if 2 < len(levels) <= 256:
        width = levels[-1] - levels[0]
        count = np.rint(width / np.diff(levels).min())
        steps = levels * count / width
        if 128 <= count <= 255 and np.allclose(steps, np.rint(steps), rtol=0, atol=0.01):
            zero = np.rint(-steps[0] * 255 / count)
            return uniform(width / count, zero, channels)
    return spanned


def _share_needed(encoding: Encoding, values: np.ndarray) -> np.ndarray:
    """How much of its range, on the fuller side of zero, each channel uses."""
    flat = values.reshape(-1, values.shape[-1])
    above = flat.max(axis=0) / (np.maximum(255 - encoding.zero, 1) * encoding.scale)
    below = -flat.min(axis=0) / (np.maximum(encoding.zero, 1) * encoding.scale)
    return np.maximum(above, below)


def headroom(values: np.ndarray) -> float:
    """The fewer the samples, the further other data will go beyond them."""
    return 1 + 4 / len(values)


def clamped_range(values: np.ndarray, ceiling: float = np.inf) -> Encoding:
    low, high = values.min() * headroom(values), values.max() * headroom(values)
    return span(low, min(high if low or high else 1, ceiling), values.shape[-1])


def wide_range(values: np.ndarray, floor: float, ceiling: float) -> Encoding:
    """Sixteen bits can spare some for values beyond those seen."""
    low, high = values.min(), values.max()
    spare = high - low or 1
    return span(max(low - spare, floor), min(high + spare, ceiling), values.shape[-1], 0xFFFF)


def by_channel(whole: Encoding, values: np.ndarray) -> Encoding:
    """Quiet channels get a finer step, which their readers take into their weights."""
    share = _share_needed(whole, values) * _CHANNEL_HEADROOM * headroom(values)
    return Encoding(whole.scale * np.clip(share, _NARROWEST, 1), whole.zero)


def shrunk(source: Encoding, values: np.ndarray) -> Encoding:
    """For an average. Every channel keeps its zero and its place among the others."""
    share = _share_needed(source, values).max() * _CHANNEL_HEADROOM * headroom(values)
    return Encoding(source.scale * np.clip(share, 1 / 16, 1), source.zero)


def table_range(function: Function, sums: np.ndarray) -> Encoding:
    """For the values that go into a table. None is spent where it has flattened, as tanh does."""
    if function.domain:
        return span(*function.domain, sums.shape[-1])
    grid = np.linspace(sums.min() * headroom(sums), sums.max() * headroom(sums), 4097)
    curve = function.apply(grid)
    moved = [np.flatnonzero(abs(curve - end) > np.ptp(curve) / 510) for end in curve[[0, -1]]]
    if all(map(len, moved)):
        grid = grid[moved[0][0] - 1 : moved[1][-1] + 2]
    return span(grid.min(), grid.max(), sums.shape[-1])
