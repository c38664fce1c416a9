"""A compiled model, and the stages that make one."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx

from cnnc.hw.boards import Board
from cnnc.hw.errors import BadInput

from .graph import FloatLayer, Graph
from .lowering import Interface, lower
from .maps import Encoding
from .onnx_file import trace
from .options import Options
from .passes import simplify
from .quantiser import Quantised, needs_samples, quantise
from .ranges import input_encoding
from .schedule import Schedule, schedule

FEWEST_SAMPLES = 8
_MOST_SAMPLES = 256
_MOST_OUT_OF_RANGE = 0.05
_CALIBRATION_ELEMENTS = 1 << 24
"""Large models get fewer samples, so that their largest map stays about this small."""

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
        return schedule(self.board.engine, self.quantised.graph)


class FloatModel:
    """An imported model that is yet to be quantised."""

    def __init__(self, name: str, model: onnx.ModelProto, options: Options) -> None:
        log.info("importing %s", name)
        self.name, self.onnx_bytes = name, model.SerializeToString()
        self.options = options.with_metadata({p.key: p.value for p in model.metadata_props})
        traced = trace(model, self.options.input_shape)
        graph, self.interface = lower(traced)
        self.sample_outputs = {name: traced.values[name] for name in self.interface.outputs}
        self.graph: Graph[FloatLayer] = simplify(graph)
        self.pixel_encoding = self.options.pixel_encoding(graph.input.channels)

    @property
    def samples_wanted(self) -> int:
        maps = [self.graph.input.elements]
        maps += [math.prod(x.sum_size) * x.output.channels for x in self.graph.layers]
        return int(np.clip(_CALIBRATION_ELEMENTS // max(maps), FEWEST_SAMPLES, _MOST_SAMPLES))

    def calibrated(self, samples: Sequence[np.ndarray], source: str) -> Model:
        """``samples`` are float input maps from ``source``."""
        if len(samples) < FEWEST_SAMPLES:
            raise BadInput(
                f"{source} has {len(samples)} of the {FEWEST_SAMPLES} or more samples that "
                "calibration needs; compile with --calib and a larger set of typical inputs"
            )
        stacked = np.array(samples, np.float32)
        textured = np.ptp(stacked.reshape(len(stacked), -1), axis=1) > 0
        if len({sample.tobytes() for sample in stacked[textured]}) < FEWEST_SAMPLES:
            raise BadInput(
                f"the samples of {source} are flat or all alike, so they cannot calibrate the "
                "model; compile with --calib and a set of typical inputs"
            )
        encoding = self._stated_encoding or input_encoding(stacked)
        _, out_of_range = encoding.store_counting(stacked)
        if out_of_range / stacked.size > _MOST_OUT_OF_RANGE:
            raise BadInput(
                f"the values of {source} run from {stacked.min():g} to {stacked.max():g}, far "
                "outside the input's range; an array holds the model's own inputs, not pixels"
            )
        log.info("calibrating on %d samples", len(stacked))
        return self._quantise(stacked, encoding, True)

    @property
    def _stated_encoding(self) -> Encoding | None:
        """The input's, if its type, the options or a QuantizeLinear on it settle it."""
        map, dtype = self.graph.input, np.dtype(self.interface.input.dtype)
        if self.pixel_encoding:
            return self.pixel_encoding
        if dtype in (np.int8, np.uint8):
            return Encoding(
                np.ones(map.channels), np.full(map.channels, -float(np.iinfo(dtype).min))
            )
        first = self.graph.layers[0]
        only = self.graph.readers()[map] == 1 and first.sources == (map,)
        return first.encoding if only and first.kinds == ("DequantizeLinear",) else None

    def without_samples(self) -> Model:
        """Not calibrated, unless the model is already quantised."""
        map = self.graph.input
        encoding = self._stated_encoding or Encoding(
            np.full(map.channels, 1 / 128), np.full(map.channels, 128.0)
        )
        noise = np.random.default_rng(0).integers(256, size=(FEWEST_SAMPLES, *map.shape))
        complete = self._stated_encoding is not None and not needs_samples(self.graph)
        return self._quantise(encoding.decode(noise.astype(np.uint8)), encoding, complete)

    def calibrated_like(self, other: Model) -> Model:
        """Takes over the weights and ranges of the same network at another input size."""
        old, graph = other.quantised, self.graph
        pairs = zip(old.graph.layers, graph.layers, strict=True)
        layers = tuple(replace(fixed, **layer.geometry()) for fixed, layer in pairs)
        ends = zip((graph.input, *graph.outputs), old.encodings.values(), strict=True)
        quantised = Quantised(Graph(graph.input, layers, graph.outputs), dict(ends), old.snr_db)
        return Model(self.name, self.onnx_bytes, self.options, self.interface, quantised, True)

    def _quantise(self, samples: np.ndarray, encoding: Encoding, calibrated: bool) -> Model:
        quantised = quantise(self.graph, samples, encoding)
        return Model(
            self.name, self.onnx_bytes, self.options, self.interface, quantised, calibrated
        )
