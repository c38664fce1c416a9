"""Chooses how a layer's sums become bytes: the requantiser's range, and any table after it."""

from dataclasses import dataclass

import numpy as np

from .graph import IDENTITY, FloatLayer, Function
from .maps import Encoding
from .ranges import by_channel, clamped_range, shrunk, span, table_range, wide_range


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
    final: bool,
) -> Output:
    """``sums`` and ``values`` are the float layer's, before and after its activation and pool.

    ``inherited`` is the encoding of what a copy or an average reads, and ``finest`` the least step
    that the requantiser can give a byte. A ``final`` map is read only by the host.
    """
    function, stated = layer.activation or IDENTITY, layer.encoding
    low, high = function.bounds or (np.nan, np.nan)
    rectifies, linear = low == 0 < high, function is IDENTITY
    if stated and function.bounds:
        summed = stated
    elif inherited and layer.copies and (linear or not np.ptp(inherited.scale)):
        summed = inherited
    elif inherited and linear and not final:
        summed = shrunk(inherited, values)
    elif linear or rectifies:
        if final and not layer.pooled:
            summed = _no_finer(wide_range(values, low, high), finest / 256)
            if _ends_apply(function, summed, 0xFFFF):
                return Output(summed, summed, wide=True)
        summed = by_channel(clamped_range(values, high), values)
    else:
        summed = table_range(function, sums)

    usable = _no_finer(summed, finest)
    if _ends_apply(function, usable, 0xFF) and (not stated or np.all(stated.scale == usable.scale)):
        return Output(usable, usable)
    before = _no_finer(summed, np.full_like(finest, max(summed.scale.max(), finest.max())))
    entries = function.apply((np.arange(256) - before.zero[0]) * before.scale[0])
    finite = entries[np.isfinite(entries)]
    after = stated or span(finite.min(), finite.max(), len(finest))
    table = Encoding(after.scale[0], after.zero[0]).store(np.nan_to_num(entries))
    if (
        not stated
        and not layer.copies
        and np.allclose(function.apply(entries / 2) * 2, function.apply(entries))
    ):
        # One table serves every scale of a function such as LeakyReLU.
        share = _no_finer(by_channel(before, sums), finest).scale / before.scale
        before, after = (Encoding(x.scale * share, x.zero) for x in (before, after))
    return Output(before, after, table)


def _no_finer(encoding: Encoding, finest: np.ndarray) -> Encoding:
    return Encoding(np.maximum(encoding.scale, finest), encoding.zero)


def _ends_apply(function: Function, encoding: Encoding, top: int) -> bool:
    """Whether the function is a clamp that saturating at the ends of the range does already."""
    if function.bounds is None:
        return False
    lowest, highest = (np.array([[0.5], [top - 0.5]]) - encoding.zero) * encoding.scale
    return bool(np.all(lowest >= function.bounds[0]) and np.all(highest <= function.bounds[1]))
