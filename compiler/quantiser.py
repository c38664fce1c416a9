"""Turns a float graph into a fixed-point one, running both side by side on calibration samples."""

from dataclasses import dataclass

import numpy as np

from cnnc.hw.errors import BadInput
from cnnc.hw.isa import MANTISSA_POINT

from .graph import Encoding, FixedLayer, FloatLayer, Graph, Map
from .ranges import inherited_encoding, output_encoding, table_for
from .reference import (
    convolve,
    exact_weights,
    finish,
    largest_sums,
    max_pool,
    one_thread,
    requantise,
)
from .rounding import round_weights, weight_steps

_SMALLEST_GAIN = 2.0**-21
_LARGEST_GAIN = 3.99
"""Output steps for one step of the sum. The lower limit keeps a zero point within the bias."""


@dataclass(frozen=True)
class Quantised:
    graph: Graph[FixedLayer]
    encodings: dict[Map, Encoding]
    """For the input and the outputs."""
    snr_db: tuple[float, ...]
    """Signal-to-error ratio of each layer's output, errors from earlier layers included."""


@one_thread
def quantise(graph: Graph[FloatLayer], samples: np.ndarray, encoding: Encoding) -> Quantised:
    """``samples`` are float input maps, and ``encoding`` is how the device receives them."""
    encodings = {graph.input: encoding}
    floats = {graph.input: samples}
    stored = {graph.input: np.clip(encoding.encode(samples), 0, 255).astype(np.uint8)}
    unread = graph.readers()
    layers, snr_db = [], []
    for layer in graph.layers:
        sums = convolve(layer, [floats[source] for source in layer.sources], layer.weights, 0.0)
        sums += layer.bias
        activated = layer.activation.apply(sums) if layer.activation else sums
        values = max_pool(layer, activated)
        if not np.isfinite(values.sum()):
            raise BadInput(f"layer {layer.name!r} overflows on the calibration samples")

        is_read = any(layer.output in other.sources for other in graph.layers)
        inputs = [encodings[source] for source in layer.sources]
        table, wide = None, False
        if layer.activation and not _saturation_does(layer):
            summed, result, table = table_for(layer.activation, sums, values)
        elif layer.activation is None and _is_pool(layer) and (is_read or layer.pooled):
            summed = result = inherited_encoding(inputs[0], values, shrink=not layer.pooled)
        else:
            wide = not is_read and not layer.pooled
            summed = result = output_encoding(layer, values, wide=wide)

        sources = [stored[source] for source in layer.sources]
        fixed, stored[layer.output] = _fix(layer, inputs, summed, sources, sums, table, wide)
        layers.append(fixed)
        floats[layer.output], encodings[layer.output] = values, result
        snr_db.append(_snr_db(values, result.decode(stored[layer.output])))
        for source in layer.sources:
            unread[source] -= 1
            if not unread[source]:
                del floats[source], stored[source]
    ends = {map: encodings[map] for map in (graph.input, *graph.outputs)}
    return Quantised(Graph(graph.input, tuple(layers), graph.outputs), ends, tuple(snr_db))


def _saturation_does(layer: FloatLayer) -> bool:
    """Whether the activation is a clamp that the ends of the output's range can stand for."""
    bounds = layer.activation.bounds if layer.activation else None
    return bounds is not None and bounds[0] == 0 and bounds[1] > 0


def _is_pool(layer: FloatLayer) -> bool:
    """Whether each output is the mean or the largest of some values of its own channel."""
    weights = layer.weights
    averages = np.allclose(weights, 1 / weights[0, 0].size, rtol=1e-6, atol=0)
    return layer.depthwise and len(weights) == 1 and averages and not layer.bias.any()


def _snr_db(wanted: np.ndarray, got: np.ndarray) -> float:
    error = (got - wanted).ravel()
    signal, noise = (max(float(np.vdot(x, x)), 1e-30) for x in (wanted, error))
    return round(min(10 * np.log10(signal / noise), 99.0), 1)


def _by_output(layer: FloatLayer, by_input: list[np.ndarray]) -> np.ndarray:
    """A value for each source channel, in a shape that lines up with the weights."""
    grouped = np.reshape(by_input, (len(by_input), layer.groups, 1, 1, -1))
    return np.repeat(grouped, layer.output.channels // layer.groups, axis=1)


def _fix(
    layer: FloatLayer,
    inputs: list[Encoding],
    summed: Encoding,
    sources: list[np.ndarray],
    float_sums: np.ndarray,
    table: np.ndarray | None,
    wide: bool,
) -> tuple[FixedLayer, np.ndarray]:
    """The fixed-point layer whose requantiser gives ``summed``, and its output for ``sources``."""
    # The requantiser's gain is stated for the high byte of its result.
    unit = 256 if wide else 1
    step, zero = summed.scale * unit, (summed.zero + 0.5) / unit
    weights = layer.weights * _by_output(layer, [encoding.scale for encoding in inputs])
    zeros = _by_output(layer, [encoding.zero for encoding in inputs])
    offset = layer.bias - (weights * zeros).sum(axis=(0, 2, 3, 4))
    # Without these floors, a channel with next to no weights would need a huge bias.
    sum_step = np.maximum.reduce(
        [weight_steps(weights), step * _SMALLEST_GAIN, abs(offset) / 2**29]
    )
    gain = sum_step / step
    if gain.max() > _LARGEST_GAIN:
        raise BadInput(f"layer {layer.name!r} barely varies on the calibration samples")

    # A pool's padding must lose to every real value.
    pad = np.rint(inputs[0].zero * (not layer.pool_pads)).astype(np.uint8)
    integers = round_weights(layer, weights / sum_step[:, None, None, None], sources[0], pad)
    sums = convolve(layer, sources, exact_weights(integers), pad)
    if _is_pool(layer):
        bias = -(integers * zeros).sum(axis=(0, 2, 3, 4))
    else:
        # Matching the means also cancels the average of the rounding errors so far.
        bias = _mean(float_sums) / sum_step - _mean(sums)
    bias = np.ceil(np.round(bias + zero / gain, 6) - 0.5).astype(np.int64)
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
        table=table,
        wide=wide,
    )
    return fixed, finish(fixed, requantise(fixed, sums))


def _mean(values: np.ndarray) -> np.ndarray:
    return values.mean(axis=(0, 1, 2), dtype=np.float64)
