"""Chooses how a layer's sums become bytes: the requantiser's range, and any table after it."""

from dataclasses import dataclass

import numpy as np

from .graph import IDENTITY, FloatLayer, Function
from .maps import Encoding
from .ranges import (
    padded_range,
    shrunk,
    span,
    table_range,
    two_sided_range,
    unpadded_range,
    wide_range,
)
from .uses import Use

_WORTH_ROUNDING_AGAIN = 1.4
"""A copy is exact, unless it changes a channel's step."""


@dataclass(frozen=True, eq=False)
class Output:
    summed: Encoding
    """What the requantiser gives."""
    stored: Encoding
    table: np.ndarray | None = None
    wide: bool = False


def choose_output(
    layer: FloatLayer,
    sums: np.ndarray,
    values: np.ndarray,
    *,
    inherited: Encoding | None,
    finest: np.ndarray,
    use: Use,
) -> Output:
    """``sums`` and ``values`` are the float layer's, before and after its activation and pool.

    ``inherited`` is the encoding of what a copy or an average reads, and ``finest`` the least step
    that the requantiser can give a byte.
    """
    function, stated = layer.activation or IDENTITY, layer.encoding
    low, high = function.bounds or (np.nan, np.nan)
    rectifies, linear = low == 0 < high, function is IDENTITY
    if inherited and (use.padded or not linear) and not _can_pad(inherited):
        inherited = None
    if stated and function.bounds:
        summed = stated
    elif inherited and layer.copies and (linear or not np.ptp(inherited.scale)):
        summed = inherited
        if linear and layer.joins:
            factors = use.coarsening(inherited, values)
            summed = inherited.times(np.where(factors > _WORTH_ROUNDING_AGAIN, factors, 1))
    elif inherited and linear and (use.padded or (layer.output.size == (1, 1) and not use.final)):
        # With one gain for all channels, a global average needs one group of weights.
        summed = shrunk(inherited, values)
    elif linear or rectifies:
        if use.final and not layer.pooled:
            summed = _no_finer(wide_range(values, low, high), finest / 256)
            if _ends_apply(function, summed, 0xFFFF):
                return Output(summed, summed, wide=True)
        if linear and not use.padded and not use.final:
            summed = unpadded_range(values, finest)
        else:
            summed = padded_range(values, low, high)
        if not layer.averages:
            summed = summed.times(use.coarsening(summed, values).clip(1, high / 255 / summed.scale))
    elif function.scales and not stated:
        before = _no_finer(two_sided_range(function, sums, use.importance + 1e-12), finest)
        table, after = _table(function.apply(np.arange(256) - before.zero[0]), len(finest), None)
        after = after.times(before.scale)
        factors = use.coarsening(after, values)
        return Output(before.times(factors), after.times(factors), table)
    else:
        summed = table_range(function, sums)

    usable = _no_finer(summed, finest)
    if _ends_apply(function, usable, 0xFF) and (not stated or np.all(stated.scale == usable.scale)):
        return Output(usable, usable)
    before = _no_finer(summed, np.full_like(finest, max(summed.scale.max(), finest.max())))
    table, after = _table(_entries(function, before, sums), len(finest), stated)
    return Output(before, after, table)


def _entries(function: Function, before: Encoding, sums: np.ndarray) -> np.ndarray:
    """Where the function has flattened, the last entry stands for all beyond, and is its limit."""
    points = (np.arange(256) - before.zero[0]) * before.scale[0]
    entries = function.apply(points)
    if np.isfinite(entries).all():
        limits = function.apply(np.array([min(sums.min(), points[0]), max(sums.max(), points[-1])]))
        flat = abs(limits - entries[[0, -1]]) <= np.ptp(entries) / 255
        entries[[0, -1]] = np.where(flat, limits, entries[[0, -1]])
    return entries


def _table(
    entries: np.ndarray, channels: int, stated: Encoding | None
) -> tuple[np.ndarray, Encoding]:
    finite = entries[np.isfinite(entries)]
    after = stated or span(finite.min(initial=0), finite.max(initial=0), channels)
    return Encoding(after.scale[0], after.zero[0]).store(entries), after


def _can_pad(encoding: Encoding) -> bool:
    return not np.ptp(encoding.zero) and 0 <= encoding.zero[0] <= 255


def _no_finer(encoding: Encoding, finest: np.ndarray) -> Encoding:
    return Encoding(np.maximum(encoding.scale, finest), encoding.zero)


def _ends_apply(function: Function, encoding: Encoding, top: int) -> bool:
    """Whether the function is a clamp that saturating at the ends of the range does already."""
    if function.bounds is None:
        return False
    lowest, highest = (np.array([[0.5], [top - 0.5]]) - encoding.zero) * encoding.scale
    return bool(np.all(lowest >= function.bounds[0]) and np.all(highest <= function.bounds[1]))
