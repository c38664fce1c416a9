"""Turns one float layer into a fixed-point one."""

import numpy as np

from cnnc.hw.errors import BadInput
from cnnc.hw.isa import MANTISSA_POINT

from .graph import FixedLayer, FloatLayer
from .maps import Encoding
from .outputs import choose_output
from .reference import convolve, exact_weights, finish, largest_sums, requantise
from .rounding import round_weights, weight_steps
from .uses import Use

_SMALLEST_GAIN = 2.0**-21
_LARGEST_GAIN = 3.99
"""Output steps for one step of the sum. The lower limit keeps a zero point within the bias."""

_PER_OUTPUT = (0, 2, 3, 4)


def fix_layer(
    layer: FloatLayer,
    inputs: list[Encoding],
    sources: list[np.ndarray],
    float_sums: np.ndarray,
    values: np.ndarray,
    use: Use,
) -> tuple[FixedLayer, Encoding, np.ndarray]:
    """The fixed-point layer, its output's encoding, and that output for the stored ``sources``."""
    scales = _by_output(layer, [encoding.scale for encoding in inputs])
    zeros = _by_output(layer, [encoding.zero for encoding in inputs])
    weights = layer.weights * scales.astype(np.float32)
    # Without its floors, a channel with next to no weights would need a huge bias.
    sum_step = weight_steps(weights, quantised=layer.encoding is not None or not layer.macs)
    sum_step = np.maximum(sum_step, abs(layer.bias - _of_zeros(weights, zeros)) / 2**29)

    inherited = None
    if layer.moves and not (zeros % 1).any():
        read = layer.weights != 0
        inherited = Encoding(
            *(np.where(read, x, -np.inf).max(_PER_OUTPUT) for x in (scales, zeros))
        )
    finest = sum_step / _LARGEST_GAIN
    output = choose_output(layer, float_sums, values, inherited=inherited, finest=finest, use=use)

    # The requantiser's gain is stated for the high byte of its result.
    unit = 256 if output.wide else 1
    step, zero = output.summed.scale * unit, (output.summed.zero + 0.5) / unit
    sum_step = np.maximum(sum_step, step * _SMALLEST_GAIN)
    gain = sum_step / step

    pad = np.concatenate([encoding.zero for encoding in inputs])[: layer.groups * weights.shape[-1]]
    pad = (
        np.rint(pad * (not layer.pool_pads)).clip(0, 255).astype(np.uint8)
    )  # a pool's padding must always lose
    in_steps = weights / sum_step.astype(np.float32)[:, None, None, None]
    integers = round_weights(layer, in_steps, sources[0], pad, float_sums, sum_step)
    sums = convolve(layer, sources, exact_weights(integers), pad)
    if (layer.moves and (inherited or layer.spread == (1, 1))) or layer.encoding:
        bias = layer.bias / sum_step - _of_zeros(integers, zeros)
    else:
        # Matching the means also cancels the average of the rounding errors so far. Over a step
        # in each input, that comes from a few values, and moving all would spoil the rest.
        typical = [x.mean(axis=0, keepdims=True, dtype=np.float32) for x in sources]
        uncorrected = _mean(convolve(layer, typical, in_steps, pad)) - _of_zeros(in_steps, zeros)
        uncorrected += layer.bias / sum_step
        most = abs(in_steps).sum(_PER_OUTPUT)
        wanted = np.clip(_mean(float_sums) / sum_step, uncorrected - most, uncorrected + most)
        bias = wanted - _mean(sums)
    # Sixteen bits can be finer than a step of the sum, so zero is put where a sum lands.
    free_zero = output.wide and output.summed.zero.all()
    origin = np.rint(zero / gain) if free_zero else zero / gain
    bias = np.ceil(np.round(bias + origin, 6) - 0.5).astype(np.int64)
    if (largest_sums(integers) + abs(bias)).max() >= 1 << 31:
        raise BadInput(f"the sums of layer {layer.name!r} could overflow 32 bits; make it narrower")

    shift = np.maximum(np.ceil(-np.log2(gain) / 2), 0)
    mantissa = np.minimum(np.rint(gain * 4**shift * 2**MANTISSA_POINT), 0xFFFF)
    fixed = FixedLayer(
        **layer.geometry(),
        weights=integers,
        bias=bias,
        mantissa=mantissa.astype(np.uint16),
        shift=shift.astype(np.uint8),
        pad=pad,
        table=output.table,
        wide=output.wide,
    )
    stored = output.stored
    if free_zero:
        stored = Encoding(stored.scale, requantise(fixed, origin - bias).astype(float))
    return fixed, stored, finish(fixed, requantise(fixed, sums))


def _by_output(layer: FloatLayer, by_source: list[np.ndarray]) -> np.ndarray:
    """A value for each source channel, in a shape that lines up with the weights."""
    grouped = np.concatenate(by_source).reshape(len(layer.weights), layer.groups, 1, 1, -1)
    return grouped.repeat(layer.output.channels // layer.groups if layer.groups > 1 else 1, axis=1)


def _of_zeros(weights: np.ndarray, zeros: np.ndarray) -> np.ndarray:
    """Each channel's sum when every input is at its zero point."""
    return (weights.sum(axis=(2, 3), keepdims=True, dtype=float) * zeros).sum(_PER_OUTPUT)


def _mean(values: np.ndarray) -> np.ndarray:
    return values.mean(axis=(0, 1, 2), dtype=np.float64)
