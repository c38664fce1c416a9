"""Turns a float graph into a fixed-point one, running both side by side on calibration samples."""

from dataclasses import dataclass, replace

import numpy as np

from cnnc.hw.errors import BadInput

from .fixing import fix_layer
from .graph import FixedLayer, FloatLayer, Graph
from .host import HostStep
from .maps import Encoding, Map
from .ranges import clamped_range
from .reference import convolve, max_pool, one_thread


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
    floats, stored = {graph.input: samples}, {graph.input: encoding.store(samples)}
    unread = graph.readers()
    on_device = {source for layer in graph.layers for source in layer.sources}
    layers, steps, snr_db = [], [], []
    for node in graph.in_order():
        inputs, output = [encodings[source] for source in node.sources], node.output
        originals, sources = (
            [maps[source] for source in node.sources] for maps in (floats, stored)
        )
        if isinstance(node, HostStep):
            floats[output] = _finite(node.run(originals), node.result.name)
            encodings[output] = clamped_range(floats[output])
            steps.append(replace(node, encodings=(*inputs, encodings[output])))
            stored[output] = steps[-1].run_stored(sources)
        else:
            sums = convolve(node, originals, node.weights, 0.0)
            sums += node.bias
            activated = node.activation.apply(sums) if node.activation else sums
            if node.encoding:  # the ends of a stated range are part of the model's meaning
                activated = np.clip(
                    activated, *node.encoding.decode(np.array([[0], [255]], np.uint8))
                )
            values = floats[output] = _finite(max_pool(node, activated), node.name)
            final = output not in on_device
            fixed, encodings[output], stored[output] = fix_layer(
                node, inputs, sources, sums, values, final=final
            )
            layers.append(fixed)
            snr_db.append(_snr_db(values, encodings[output].decode(stored[output])))
        for source in node.sources:
            unread[source] -= 1
            if not unread[source]:
                del floats[source], stored[source]
    ends = {map: encodings[map] for map in (graph.input, *graph.outputs)}
    fixed_graph = Graph(graph.input, tuple(layers), graph.outputs, tuple(steps))
    return Quantised(fixed_graph, ends, tuple(snr_db))


def needs_samples(graph: Graph[FloatLayer]) -> bool:
    """False if the model states every range itself."""

    def stated(layer: FloatLayer) -> bool:
        plain = layer.activation is None or bool(layer.activation.bounds) or layer.copies
        moves = layer.activation is None and layer.copies and not layer.joins
        return (layer.encoding is not None and plain) or moves

    return bool(graph.steps) or not all(map(stated, graph.layers))


def _finite(values: np.ndarray, name: str) -> np.ndarray:
    if not np.isfinite(values).all():
        raise BadInput(f"{name!r} is NaN or infinite on the calibration samples")
    return values


def _snr_db(wanted: np.ndarray, got: np.ndarray) -> float:
    error = (got - wanted).ravel()
    signal, noise = (max(float(np.vdot(x, x)), 1e-30) for x in (wanted, error))
    return round(min(10 * np.log10(signal / noise), 99.0), 1)
