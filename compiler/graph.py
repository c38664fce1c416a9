"""The graph that runs on the device. Its one kind of node is the engine's own pipeline."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Generic, TypeVar

import numpy as np

Pair = tuple[int, int]


@dataclass(frozen=True)
class Map:
    """A tensor on the device. Arrays of it are height, width, channels."""

    name: str
    height: int
    width: int
    channels: int

    @property
    def size(self) -> Pair:
        return self.height, self.width

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def elements(self) -> int:
        return self.height * self.width * self.channels


@dataclass(frozen=True)
class Window:
    """``pads`` are top and left. Those at the bottom and right follow from the output's size."""

    kernel: Pair = (1, 1)
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    pads: Pair = (0, 0)

    def extent(self, axis: int) -> int:
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def reach(self, axis: int, outputs: int) -> int:
        """One past the last input index that ``outputs`` outputs read."""
        return (outputs - 1) * self.strides[axis] + self.extent(axis) - self.pads[axis]

    def overhangs(self, source: Pair, output: Pair) -> bool:
        return any(self.pads) or any(self.reach(i, output[i]) > source[i] for i in range(2))


@dataclass(frozen=True, kw_only=True, eq=False)
class Layer:
    """Sums of convolutions of same-shaped sources, then an activation, then a max-pool.

    Gemm is a convolution over the whole map, Add a depthwise one with two sources, average
    pooling a depthwise one with equal weights, and max pooling alone follows an identity.
    """

    name: str
    kinds: tuple[str, ...]
    """The ONNX operators that it stands for."""
    sources: tuple[Map, ...]
    output: Map
    weights: np.ndarray
    """Source, output channel, kernel row, kernel column, input channel within the group."""
    bias: np.ndarray
    sum_size: Pair
    """Height and width before the pool."""
    groups: int = 1
    window: Window = Window()
    pool: Window = Window()
    macs: int = 0
    """Multiply-adds of Conv, Gemm and MatMul alone."""

    @property
    def pooled(self) -> bool:
        return self.pool != Window()

    @property
    def pool_pads(self) -> bool:
        return self.pool.overhangs(self.sum_size, self.output.size)

    @property
    def depthwise(self) -> bool:
        return self.groups == self.output.channels == self.sources[0].channels

    def geometry(self) -> dict[str, Any]:
        """The fields that the float and the fixed-point form of a layer share."""
        shared = (field.name for field in fields(Layer) if field.name not in ("weights", "bias"))
        return {name: getattr(self, name) for name in shared}


@dataclass(frozen=True)
class Function:
    """A function of one value. A clamp has ``bounds``, and needs no table."""

    apply: Callable[[np.ndarray], np.ndarray]
    increasing: bool = True
    bounds: tuple[float, float] | None = None

    def then(self, second: "Function") -> "Function":
        bounds = None
        if self.bounds and second.bounds:
            low, high = np.clip(self.bounds, *second.bounds)
            bounds = float(low), float(high)
        increasing = self.increasing and second.increasing
        return Function(lambda x: second.apply(self.apply(x)), increasing, bounds)


def clamp(low: float, high: float) -> Function:
    return Function(lambda x: np.clip(x, low, high), bounds=(low, high))


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatLayer(Layer):
    activation: Function | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class FixedLayer(Layer):
    """int8 weights on uint8 maps. ``bias`` includes the zero points and the rounding."""

    mantissa: np.ndarray
    shift: np.ndarray
    pad: np.ndarray
    """The byte that each source channel is padded with."""
    table: np.ndarray | None = None
    wide: bool = False
    """The output has 16 bits."""


L = TypeVar("L", bound=Layer)


@dataclass(frozen=True)
class Graph(Generic[L]):
    """``layers`` are in running order, and ``outputs`` go to the host."""

    input: Map
    layers: tuple[L, ...]
    outputs: tuple[Map, ...]

    def readers(self) -> Counter[Map]:
        """How often each map is read, by a layer or by the host."""
        return Counter([*self.outputs, *(m for layer in self.layers for m in layer.sources)])


@dataclass(frozen=True, eq=False)
class View:
    """An ONNX tensor as a rearrangement of a map: each element's flat index in it."""

    map: Map
    index: np.ndarray


def channels_last(map: Map) -> np.ndarray:
    """The index of a map seen as NHWC."""
    return np.arange(map.elements, dtype=np.int32).reshape(1, *map.shape)


def channels_first(map: Map) -> np.ndarray:
    """The index of a map seen as NCHW."""
    return channels_last(map).transpose(0, 3, 1, 2)


@dataclass(frozen=True, eq=False)
class Encoding:
    """Channel ``c`` of a stored map means ``scale[c] * (stored - zero[c])``."""

    scale: np.ndarray
    zero: np.ndarray

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Rounded, but not yet limited to a byte."""
        return np.rint(values / self.scale + self.zero)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        return (stored - self.zero.astype(np.float32)) * self.scale.astype(np.float32)
