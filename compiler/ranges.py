"""Chooses what a map's stored values mean, from its float values on the calibration samples."""

import numpy as np

from .graph import Encoding, FloatLayer, Function

_WIDE_HEADROOM = 2
"""Sixteen bits can spare one for values beyond those seen."""

_CHANNEL_HEADROOM = 1.25
_NARROWEST = 0.25
"""No channel's range is less than this share of its map's: it may be livelier on other data."""


def _span(low: float, high: float, channels: int, top: int = 255) -> Encoding:
    """Covers ``low`` to ``high``, with zero exact so that it can be the padding."""
    low, high = min(float(low), 0), max(float(high), 0)
    scale = (high - low) / top or 1.0
    return Encoding(np.full(channels, scale), np.full(channels, np.rint(-low / scale)))


def input_encoding(samples: np.ndarray) -> Encoding:
    """Values that already lie on a grid of bytes, such as scaled pixels, stay exact."""
    channels = samples.shape[-1]
    spanned = _span(samples.min(), samples.max(), channels)
    levels = np.union1d(samples, [0]).astype(np.float64)
    if 2 < len(levels) <= 256:
        span = levels[-1] - levels[0]
        count = np.rint(span / np.diff(levels).min())
        steps = levels * count / span
        if 128 <= count <= 255 and np.allclose(steps, np.rint(steps), rtol=0, atol=0.01):
            zero = np.rint(-steps[0] * 255 / count)
            return Encoding(np.full(channels, span / count), np.full(channels, zero))
    return spanned


def _share_needed(encoding: Encoding, values: np.ndarray) -> np.ndarray:
    """How much of its range, on the fuller side of zero, each channel uses."""
    flat = values.reshape(-1, values.shape[-1])
    above = flat.max(axis=0) / (np.maximum(255 - encoding.zero, 1) * encoding.scale)
    below = -flat.min(axis=0) / (np.maximum(encoding.zero, 1) * encoding.scale)
    return np.maximum(above, below)


def _headroom(values: np.ndarray) -> float:
    """The fewer the samples, the further other data will go beyond them."""
    return 1 + 4 / len(values)


def output_encoding(layer: FloatLayer, values: np.ndarray, *, wide: bool) -> Encoding:
    """For a layer with no activation, or one that clamps from zero up."""
    low, high, channels = values.min(), values.max(), values.shape[-1]
    ceiling = layer.activation.bounds[1] if layer.activation and layer.activation.bounds else np.inf
    if high <= 0 and layer.activation:
        high = min(ceiling, 1.0)
    if wide:
        high = min(high + (high - low) * (_WIDE_HEADROOM - 1), ceiling)
        low = 0 if layer.activation else low - (high - low) / _WIDE_HEADROOM
        return _span(low, high, channels, 0xFFFF)
    whole = _span(low * _headroom(values), min(high * _headroom(values), ceiling), channels)
    # Quiet channels get a finer step, which their readers take into their weights.
    share = _share_needed(whole, values) * _CHANNEL_HEADROOM * _headroom(values)
    return Encoding(whole.scale * np.clip(share, _NARROWEST, 1), whole.zero)


def inherited_encoding(source: Encoding, values: np.ndarray, *, shrink: bool) -> Encoding:
    """For a pool. Every channel keeps its zero and its place among the others."""
    if np.ptp(source.zero) or source.zero[0] % 1:
        return _span(values.min(), values.max(), values.shape[-1])
    margin = _CHANNEL_HEADROOM * _headroom(values)
    share = np.clip(_share_needed(source, values).max() * margin, 1 / 16, 1) if shrink else 1
    return Encoding(source.scale * share, source.zero)


def table_for(
    function: Function, sums: np.ndarray, values: np.ndarray
) -> tuple[Encoding, Encoding, np.ndarray]:
    """The encodings before and after a table, and the table."""
    channels = values.shape[-1]
    # Where the function has flattened out, as tanh does, entries would be wasted.
    grid = np.linspace(sums.min(), sums.max(), 4097)
    curve = function.apply(grid)
    after = _span(min(curve.min(), values.min()), max(curve.max(), values.max()), channels)
    moved = [np.flatnonzero(abs(curve - end) > after.scale[0] / 2) for end in curve[[0, -1]]]
    low, high = grid[[0, -1]]
    if all(map(len, moved)):
        low, high = grid[moved[0][0] - 1], grid[moved[1][-1] + 1]
    before = _span(low, high, channels)
    entries = function.apply((np.arange(256) - before.zero[0]) * before.scale[0])
    table = np.clip(np.rint(entries / after.scale[0] + after.zero[0]), 0, 255).astype(np.uint8)
    return before, after, table
