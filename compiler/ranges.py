"""Chooses what a map's stored values mean, from its float values on the calibration samples."""

import numpy as np

from .graph import Function
from .maps import Encoding

_CLIPPING_WEIGHT = 1.5
"""A peak's neighbours are clipped with it."""

_LONGEST_TAIL = 6
_SURE_OF = 24
"""With fewer values than its square, a channel has no range of its own."""

_TABLE_ZEROS = (64, 104, 128, 152, 176, 200, 224)
"""As many as the engine has tables."""


def uniform(scale: float, zero: float, channels: int) -> Encoding:
    return Encoding(np.full(channels, float(scale)), np.full(channels, float(zero)))


def span(low: float, high: float, channels: int, top: int = 255) -> Encoding:
    """Covers ``low`` to ``high``, with zero exact so that it can be the padding."""
    low, high = min(float(low), 0), max(float(high), 0)
    scale = (high - low or 1) / top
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


def extremes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each channel, the ends that balance rounding against clipping on other data.

    The samples' own extremes show how fast the tail falls off. It is taken to be exponential.
    """
    flat = values.reshape(len(values), -1, values.shape[-1])
    peaks = np.sort([-flat.min(axis=1), flat.max(axis=1)], axis=1).astype(float)
    tail = peaks[:, len(values) // 2 :]
    start, furthest = tail[:, 0], tail[:, -1]
    falloff, width = tail.mean(axis=1) - start, np.maximum(furthest.sum(axis=0), 1e-30)
    # One clipped peak costs as much as rounding so many times all of the channel's values.
    cost = _CLIPPING_WEIGHT * 12 * 255**2 / flat[..., 0].size
    lengths = np.log(np.maximum(cost * tail.shape[1] * falloff / width, 1)).clip(0, _LONGEST_TAIL)
    ends = np.maximum(start + falloff * lengths, furthest - width / (1 + cost))
    # Few samples say little about the tail, and small maps vary most with the scene.
    margin = 0.5 / len(values) + min(4 / np.sqrt(flat[..., 0].size), 0.25)
    ends += (falloff > 0) * width * margin
    return -ends[0], ends[1]


def _narrowest(values: np.ndarray) -> np.ndarray:
    """The least share of its map's range for each channel, which may be livelier on other data.

    Zeros say nothing of that, and have no rounding error.
    """
    seen = np.count_nonzero(values, axis=(0, 1, 2))
    return np.clip(_SURE_OF / np.sqrt(seen + 1), 1 / 8, 1)


def _share_needed(encoding: Encoding, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """How much of its range, on the fuller side of zero, each channel needs."""
    above = high / (np.maximum(255 - encoding.zero, 1) * encoding.scale)
    below = -low / (np.maximum(encoding.zero, 1) * encoding.scale)
    return np.maximum(above, below * (encoding.zero > 0))


def _headroom(values: np.ndarray) -> float:
    """The fewer the samples, the further other data will go beyond them."""
    return 1 + 4 / len(values)


def clamped_range(values: np.ndarray, ceiling: float = np.inf) -> Encoding:
    low, high = values.min() * _headroom(values), values.max() * _headroom(values)
    return span(low, min(high if low or high else 1, ceiling), values.shape[-1])


def wide_range(values: np.ndarray, floor: float, ceiling: float) -> Encoding:
    """Sixteen bits can spare some for values beyond those seen."""
    low, high = values.min(), values.max()
    spare = high - low or 1
    return span(max(low - spare, floor), min(high + spare, ceiling), values.shape[-1], 0xFFFF)


def magnitudes(values: np.ndarray) -> np.ndarray:
    """How far from zero each channel gets, with no margin."""
    largest = np.abs(values).max(axis=(0, 1, 2))
    return np.maximum(largest, (largest.max() or 1) * _narrowest(values))


def padded_range(values: np.ndarray, floor: float, ceiling: float) -> Encoding:
    """Quiet channels get a finer step, which their readers take into their weights."""
    low, high = np.clip(extremes(values), floor, ceiling)
    whole = span(low.min(), high.max() if low.any() or high.any() else min(1, ceiling), len(low))
    return whole.times(np.clip(_share_needed(whole, low, high), _narrowest(values), 1))


def unpadded_range(values: np.ndarray, finest: np.ndarray) -> Encoding:
    """Where no reader pads, each channel can have its own zero point, or leave zero out."""
    low, high = extremes(values)
    least = np.maximum(_narrowest(values) * (high - low).max(), np.maximum(-low, high) / 2)
    scale = np.where(least > 0, np.maximum(high - low, least), 1).clip(255 * finest) / 255
    bottom = np.clip((low + high - 255 * scale) / 2, low.min(), None)
    return Encoding(scale, np.rint(-bottom / scale))


def two_sided_range(function: Function, sums: np.ndarray, importance: np.ndarray) -> Encoding:
    """For what goes into a function such as LeakyReLU, where one table serves every scale.

    Of a few zero points, so that layers share tables, it has the one with the least error.
    """
    flat = sums.reshape(-1, sums.shape[-1])
    reach = np.maximum(extremes(sums) * np.array([[-1], [1]]), 0)
    ends = function.apply(np.array([-1.0, 1.0]))
    positive = (flat > 0).mean(axis=0)
    slope_squared = ends[0] ** 2 * (1 - positive) + ends[1] ** 2 * positive

    def choice(zero: int) -> tuple[float, Encoding]:
        room = np.array([zero, 255 - zero])
        scale = (reach / room[:, None]).max(axis=0)
        scale = np.maximum(scale, (scale.max() or 1) * _narrowest(sums))
        step_after = np.ptp([0, *(ends * room)]) / 255
        error = importance @ (scale**2 * (slope_squared + step_after**2))
        return error, Encoding(scale, np.full(len(scale), float(zero)))

    return min(map(choice, _TABLE_ZEROS), key=lambda x: x[0])[1]


def shrunk(source: Encoding, values: np.ndarray) -> Encoding:
    """For an average. Every channel keeps its zero and its place among the others."""
    share = _share_needed(source, *extremes(values)).max()
    return source.times(np.clip(share, 1 / 16, 1))


def table_range(function: Function, sums: np.ndarray) -> Encoding:
    """For the values that go into a table. None is spent where it has flattened, as tanh does."""
    if function.domain:
        return span(*function.domain, sums.shape[-1])
    low, high = extremes(sums.reshape(len(sums), -1, 1))
    if function.delicate:  # what is clipped may count for much
        low, high = sums.min() * _headroom(sums), sums.max() * _headroom(sums)
    grid = np.linspace(low.item(), high.item(), 4097)
    curve = function.apply(grid)
    moved = [np.flatnonzero(abs(curve - end) > np.ptp(curve) / 510) for end in curve[[0, -1]]]
    if all(map(len, moved)):
        grid = grid[moved[0][0] - 1 : moved[1][-1] + 2]
    return span(grid.min(), grid.max(), sums.shape[-1])
