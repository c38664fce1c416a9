"""A compiled model, and the stages that make one."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx

from cnnc.hw.boards import Board
from cnnc.hw.errors import BadInput

from .graph import FloatLayer, Graph
from .lowering import Interface, lower
from .maps import Encoding, Port
from .mosaics import with_mosaics
from .options import Options
from .passes import simplify
from .quantiser import Inaccurate, Quantised, needs_samples, quantise
from .ranges import input_encoding, uniform
from .schedule import Schedule, link_prices, schedule
from .tracing import trace

FEWEST_SAMPLES = 8
_MOST_OUT_OF_RANGE = 0.05
_SAMPLE_BUDGETS = ((FEWEST_SAMPLES, math.inf), (64, 3 << 24), (256, 5 << 20))
"""A model gets up to so many samples, as long as they give its largest map no more values."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Model:
    """Until it is ``calibrated``, its ranges come from noise: good for timing, not for answers."""

    name: str
    onnx_bytes: bytes
    options: Options
    interface: Interface
    quantised: Quantised
    calibrated: bool

    @property
    def board(self) -> Board:
        return self.options.target

    def source(self) -> onnx.ModelProto:
        return onnx.load_from_string(self.onnx_bytes)

    @cached_property
    def schedule(self) -> Schedule:
        """Derived, never stored, so that a folder outlives the engine that it was compiled for."""
        return schedule(self.board.engine, self.quantised.graph, link_prices(self.options))


class FloatModel:
    """An imported model that is yet to be quantised."""

    def __init__(self, name: str, model: onnx.ModelProto, options: Options) -> None:
        log.info("importing %s", name)
        self.options = options.with_metadata({p.key: p.value for p in model.metadata_props})
        self._on_host: dict[str, str] = {}
        self._import(model)
        self.name, self.onnx_bytes = name, model.SerializeToString()
        self.options = _with_pixel_scaling(self.options, self.interface)
        self.pixel_encoding = self.options.pixel_encoding(self.interface.input.view.map.channels)

    def _import(self, model: onnx.ModelProto) -> None:
        traced = trace(model, self.options.input_shape)
        graph, self.interface = lower(traced, self._on_host)
        outputs = self.interface.outputs
        self.sample_outputs = {n: x for n, x in traced.values.items() if n in outputs}
        self.graph: Graph[FloatLayer] = simplify(graph, self.options.target.engine)
        self.twin = self.graph
        """In float, the layers of the model that was last made."""

    @property
    def samples_wanted(self) -> int:
        maps = [self.graph.input.elements, 1]
        maps += [math.prod(x.sum_size) * x.output.channels for x in self.graph.layers]
        return int(max(min(most, values / max(maps)) for most, values in _SAMPLE_BUDGETS))

    def calibrated(self, samples: Sequence[Mapping[str, np.ndarray]], source: str) -> Model:
        """``samples`` come from ``source``, and each has a tensor for each input."""
        if not self.graph.layers:
            return self.without_samples()
        if len(samples) < FEWEST_SAMPLES:
            raise BadInput(
                f"{source} has {len(samples)} of the {FEWEST_SAMPLES} or more samples that "
                "calibration needs; compile with --calib and a larger set of typical inputs"
            )
        stacked = np.array([self.interface.frame(sample) for sample in samples])
        textured = (np.ptp(stacked.reshape(len(stacked), -1), axis=1) > 0) | (stacked[0].size == 1)
        if len({sample.tobytes() for sample in stacked[textured]}) < FEWEST_SAMPLES:
            raise BadInput(
                f"the samples of {source} are flat or all alike, so they cannot calibrate the "
                "model; compile with --calib and a set of typical inputs"
            )
        encoding = self._frame_encoding(
            lambda port: input_encoding(np.array([port.values(x[port.name]) for x in samples]))
        )
        _, out_of_range = encoding.store_counting(stacked)
        if out_of_range / stacked.size > _MOST_OUT_OF_RANGE:
            raise BadInput(
                f"the values of {source} run from {stacked.min():g} to {stacked.max():g}, far "
                "outside the input's range; an array holds the model's own inputs, not pixels"
            )
        log.info("calibrating on %d samples", len(stacked))
        if self.pixel_encoding and all(min(map.size) > 1 for map in self.graph.outputs):
            stacked = encoding.decode(encoding.store(with_mosaics(stacked, self.samples_wanted)))
        try:
            quantised, self.twin = quantise(self.graph, stacked, encoding, real=True)
            return self._model(quantised, True)
        except Inaccurate as found:
            self._on_host |= found.reasons
        self._import(onnx.load_from_string(self.onnx_bytes))
        return self.calibrated(samples, source)

    def _stated_encoding(self, port: Port) -> Encoding | None:
        """An input's, if its type, the options or a QuantizeLinear on it settle it."""
        map, dtype = port.view.map, np.dtype(port.dtype)
        if self.pixel_encoding:
            return self.pixel_encoding
        if dtype in (np.int8, np.uint8):
            return uniform(1, -np.iinfo(dtype).min, map.channels)
        first = next((layer for layer in self.graph.layers if layer.sources == (map,)), None)
        only = first and self.graph.readers()[map] == 1 and first.kinds == ("QuantizeLinear",)
        return first.encoding if first and only else None

    def _frame_encoding(self, otherwise: Callable[[Port], Encoding]) -> Encoding:
        ports = self.interface.inputs[: self.interface.framed or 1]
        each = [self._stated_encoding(port) or otherwise(port) for port in ports]
        if len(ports) == 1:
            return each[0]
        by_element = [
            [np.resize(values, port.view.map.elements) for values in (x.scale, x.zero)]
            for x, port in zip(each, ports, strict=True)
        ]
        return Encoding(*np.concatenate(by_element, axis=1))

    def without_samples(self) -> Model:
        """Not calibrated, unless the model is already quantised or has nothing for the device."""
        encoding = self._frame_encoding(lambda port: uniform(1 / 128, 128, port.view.map.channels))
        shape = FEWEST_SAMPLES, *self.graph.input.shape
        noise = encoding.decode(np.random.default_rng(0).integers(256, size=shape).astype(np.uint8))
        stated = map(self._stated_encoding, self.interface.inputs[: self.interface.framed])
        complete = all(stated) and not needs_samples(self.graph)
        if not self.graph.layers:
            log.warning("no part of %s can run on the device, so the host runs it all", self.name)
        quantised, self.twin = quantise(self.graph, noise, encoding, real=False)
        return self._model(quantised, complete)

    def calibrated_like(self, other: Model) -> Model:
        """Takes over the weights and ranges of the same network at another input size."""
        old, graph = other.quantised, self.graph
        pairs = zip(old.graph.layers, graph.layers, strict=True)
        layers = tuple(replace(fixed, **layer.geometry()) for fixed, layer in pairs)
        ends = zip((graph.input, *graph.outputs), old.encodings.values(), strict=True)
        quantised = Quantised(Graph(graph.input, layers, graph.outputs), dict(ends), old.snr_db)
        return self._model(quantised, True)

    def _model(self, quantised: Quantised, calibrated: bool) -> Model:
        return Model(
            self.name, self.onnx_bytes, self.options, self.interface, quantised, calibrated
        )


def _with_pixel_scaling(options: Options, interface: Interface) -> Options:
    """An image of bytes needs no saying. Scaled down, it would be rounded away."""
    port = interface.input
    if options.std and interface.other_inputs:
        raise BadInput("--std is for pictures, and a model with several inputs takes arrays")
    if np.dtype(port.dtype).kind != "f" and max(options.std, default=0) > 2:
        raise BadInput(f"input {port.name!r} takes {port.dtype}, not fractions; pass --std 1")
    is_image = port.view.index.ndim > 2 and port.view.map.channels in (1, 3)
    if (
        port.dtype == "uint8"
        and is_image
        and not (options.mean or options.std or interface.other_inputs)
    ):
        return replace(options, std=(1.0,))
    return options
