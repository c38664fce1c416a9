"""Turns a float graph into a fixed-point one, running both side by side on calibration samples."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from cnnc.hw.errors import BadInput

from .fixing import fix_layer
from .graph import FixedLayer, FloatLayer, Function, Graph
from .host import HostStep
from .maps import Encoding, Map
from .products import quarter_squares
from .ranges import clamped_range, span, table_range
from .reference import convolve, max_pool, one_thread
from .rescaling import rescaled_input
from .uses import use_of

_ENOUGH_DB = 30
_MOST_LOSS_DB = 3
"""Under the first figure, a product goes to the host if that gains more than the second."""

_MOST_TABLE_ERROR = 3
"""In steps of its result."""

_FEWEST_LEVELS = 32
"""A table covers its function at zero too, and results that are far smaller would drown."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Quantised:
    graph: Graph[FixedLayer]
    encodings: dict[Map, Encoding]
    """For the input and the outputs."""
    snr_db: tuple[float, ...]
    """Signal-to-error ratio of each layer's output, errors from earlier layers included."""


class Inaccurate(Exception):
    """Some tensors would lose too much on the device. ``reasons`` are by their ONNX names."""

    def __init__(self, reasons: dict[str, str]) -> None:
        self.reasons = reasons


class _Run:
    """Each map that is still to be read, as floats and as the device has it."""

    def __init__(self, graph: Graph[FloatLayer], *, real: bool) -> None:
        self.graph, self._real = graph, real
        self.encodings: dict[Map, Encoding] = {}
        self.floats: dict[Map, np.ndarray] = {}
        self.stored: dict[Map, np.ndarray] = {}
        self.layers: dict[FixedLayer, float] = {}
        """Each with its signal-to-error ratio."""
        self.originals: list[FloatLayer] = []
        self.steps: list[HostStep] = []
        self.inaccurate: dict[str, str] = {}
        self._same_bytes: dict[Map, Map] = {}
        self._for_host = {*graph.outputs, *(map for step in graph.steps for map in step.sources)}
        self._readers = defaultdict[Map, list[FloatLayer]](list)
        for layer in graph.layers:
            for source in set(layer.sources):
                self._readers[source].append(layer)

    def _gain(self, map: Map) -> float:
        """About the most that its values are multiplied by, up to the next layer with MACs."""
        gains = (
            abs(x.weights).max() * (1 if x.macs else self._gain(x.output))
            for x in self._readers[map]
        )
        return float(max([1, *gains]))

    def _blind_range(self, map: Map, floor: float) -> Encoding:
        """For a map that is zero on every sample: at most what moves the sums after it by one."""
        reach = 1 / self._gain(map)
        return span(max(floor, -reach), reach, map.channels)

    def forget(self, map: Map) -> None:
        del self.floats[map], self.stored[map]

    def _finite(self, values: np.ndarray, name: str) -> np.ndarray:
        if np.isfinite(values).all():
            return values
        if self.inaccurate:
            raise Inaccurate(self.inaccurate)
        if self._real:
            raise BadInput(f"{name!r} is NaN or infinite on the calibration samples")
        return np.nan_to_num(values, posinf=0, neginf=0)

    def step(self, step: HostStep) -> None:
        inputs, output = [self.encodings[source] for source in step.sources], step.output
        originals = [self.floats[source] for source in step.sources]
        self.floats[output] = self._finite(step.run(originals), step.result.name)
        if step.unpacks:
            # Each input comes out of the frame just as it went in.
            first = step.inputs[0].view.index.min()
            own = slice(first, first + output.channels)
            self.encodings[output] = Encoding(inputs[0].scale[own], inputs[0].zero[own])
        elif self.floats[output].any():
            self.encodings[output] = clamped_range(self.floats[output])
        else:
            self.encodings[output] = self._blind_range(output, 0)
        self.steps.append(replace(step, encodings=(*inputs, self.encodings[output])))
        self.stored[output] = self.steps[-1].run_stored([self.stored[x] for x in step.sources])

    def layer(self, layer: FloatLayer) -> None:
        inputs = [self.encodings[source] for source in layer.sources]
        originals, sources = (
            [maps[x] for x in layer.sources] for maps in (self.floats, self.stored)
        )
        sums = convolve(layer, originals, layer.weights, 0.0)
        sums += layer.bias
        if (function := layer.activation) and function.delicate and self._real:
            self._judge_table(function, sums)
        output, values = layer.output, self._finite(finish_float(layer, sums), layer.name)
        if encoding := rescaled_input(self.graph, layer, self._readers[output], inputs[0]):
            stored, self._same_bytes[output] = sources[0], self.graph.input
        else:
            use = use_of(output, self._readers[output], host_reads=output in self._for_host)
            if not (values.any() or use.final or layer.encoding or (layer.moves and not function)):
                floor = function.bounds[0] if function and function.bounds else -np.inf
                layer = replace(layer, encoding=self._blind_range(output, floor))
            fixed, encoding, stored = fix_layer(layer, inputs, sources, sums, values, use)
            faint = 0 < max(values.max(), -values.min()) < _FEWEST_LEVELS * encoding.scale.min()
            if faint and function and function.tensor and self._real and not layer.encoding:
                self._refuse_table(function)
            fixed = replace(fixed, sources=tuple(self._same_bytes.get(x, x) for x in fixed.sources))
            self.layers[fixed] = _snr_db(values, encoding.decode(stored))
        self.floats[output], self.encodings[output], self.stored[output] = values, encoding, stored
        self.originals.append(layer)

    def product(self, layer: FloatLayer) -> None:
        *squares, total = quarter_squares(layer, *(self.floats[x] for x in layer.sources))
        for square in squares:
            self._readers[square.output] = [total]
            self.layer(square)
        self.layer(total)
        for square in squares:
            self.forget(square.output)

        first, second = (self.encodings[x].decode(self.stored[x]) for x in layer.sources)
        exact = finish_float(layer, first * second * layer.weights[0].ravel() + layer.bias)
        rounding = clamped_range(exact)
        on_host = _snr_db(self.floats[layer.output], rounding.decode(rounding.store(exact)))
        on_device = next(reversed(self.layers.values()))
        if self._real and on_device < min(on_host - _MOST_LOSS_DB, _ENOUGH_DB):
            self.inaccurate[layer.product] = (
                f"the device would lose {on_host - on_device:.0f} dB of the product's accuracy"
            )

    def _judge_table(self, function: Function, sums: np.ndarray) -> None:
        wanted = function.apply(sums)
        if np.isfinite(wanted).all():
            before, after = table_range(function, sums), clamped_range(wanted)
            got = function.apply(before.decode(before.store(sums)))
            error = abs(after.decode(after.store(got)) - wanted).max()
            if error <= _MOST_TABLE_ERROR * after.scale[0]:
                return
        self._refuse_table(function)

    def _refuse_table(self, function: Function) -> None:
        self.inaccurate[function.tensor] = "a table of 256 entries would lose its accuracy"
        raise Inaccurate(self.inaccurate)


def finish_float(layer: FloatLayer, sums: np.ndarray) -> np.ndarray:
    activated = layer.activation.apply(sums) if layer.activation else sums
    if layer.encoding:  # the ends of a stated range are part of the model's meaning
        activated = np.clip(activated, *layer.encoding.decode(np.array([[0], [255]], np.uint8)))
    return max_pool(layer, activated)


@one_thread
def quantise(
    graph: Graph[FloatLayer], samples: np.ndarray, encoding: Encoding, *, real: bool
) -> tuple[Quantised, Graph[FloatLayer]]:
    """``samples`` are float input maps, and ``encoding`` is how the device receives them.

    Only ``real`` samples, and not noise, can show that something is ``Inaccurate``. The float
    graph that comes back has every map of the fixed-point one, with its products spelled out.
    """
    run, unread = _Run(graph, real=real), graph.readers()
    run.encodings[graph.input], run.floats[graph.input] = encoding, samples
    run.stored[graph.input] = encoding.store(samples)
    for index, node in enumerate(order := graph.in_order()):
        log.info("quantising layer %d of %d", index + 1, len(order))
        if isinstance(node, HostStep):
            run.step(node)
        else:
            (run.product if node.product else run.layer)(node)
        for source in node.sources:
            unread[source] -= 1
            if not unread[source]:
                run.forget(source)
    if run.inaccurate:
        raise Inaccurate(run.inaccurate)
    ends = {map: run.encodings[map] for map in (graph.input, *graph.outputs)}
    fixed_graph = Graph(graph.input, tuple(run.layers), graph.outputs, tuple(run.steps))
    quantised = Quantised(fixed_graph, ends, tuple(run.layers.values()))
    return quantised, replace(graph, layers=tuple(run.originals))


def needs_samples(graph: Graph[FloatLayer]) -> bool:
    """False if the model states every range itself."""

    def stated(layer: FloatLayer) -> bool:
        plain = layer.activation is None or bool(layer.activation.bounds) or layer.copies
        moves = layer.activation is None and layer.copies and not layer.joins
        return (layer.encoding is not None and plain and not layer.product) or moves

    return not (all(step.unpacks for step in graph.steps) and all(map(stated, graph.layers)))


def _snr_db(wanted: np.ndarray, got: np.ndarray) -> float:
    error = (got - wanted).ravel()
    signal, noise = (max(float(np.vdot(x, x)), 1e-30) for x in (wanted, error))
    return round(min(10 * np.log10(signal / noise), 99.0), 1)
