"""The graph that runs on the device. Its one kind of node is the engine's own pipeline."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from .host import HostStep
from .maps import Encoding, Map, Pair

LARGEST_POOL = 256
"""Each tap of a pool is a step in the program, so larger windows go an axis at a time."""

TALLEST_KERNEL = 255
LONGEST_ROW_STRIDE = 63
"""Both are what an instruction's fields hold."""

LONGEST_SUM = 14_400
"""Inputs, with channels padded as in memory. Sixteen lanes' weights then take 225 KiB."""

_MAGNITUDES = np.geomspace(1e-12, 1e12, 4000, dtype=np.float32)
_PROBES = np.concatenate([-_MAGNITUDES[::-1], _MAGNITUDES])
"""A function may begin with a gain, and so bend at any magnitude."""


def padded_channels(channels: int) -> int:
    return min(1 << (channels - 1).bit_length(), channels + -channels % 16)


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
    """A convolution, then an activation, then a max-pool.

    Gemm is a convolution over the whole map, Add a depthwise one with two sources, average
    pooling a depthwise one with equal weights, and max pooling alone follows an identity.
    """

    name: str
    kinds: tuple[str, ...]
    """The ONNX operators that it stands for."""
    sources: tuple[Map, ...]
    output: Map
    weights: np.ndarray
    """Term, output channel, kernel row, kernel column, input channel within the group.

    With a term for each source, they are summed. With one for several, their channels are joined.
    """
    bias: np.ndarray
    sum_size: Pair
    """Height and width before the pool."""
    groups: int = 1
    window: Window = Window()
    spread: Pair = (1, 1)
    """The window sees the source with its pixels this far apart, and padding between them."""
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
        return self.groups == self.output.channels == self.sources[0].channels and not self.joins

    @property
    def pointwise(self) -> bool:
        """Whether each sum comes from the same pixel and channel of one source."""
        in_place = self.sum_size == self.sources[0].size and self.spread == (1, 1)
        return self.window == Window() and self.depthwise and len(self.sources) == 1 and in_place

    @property
    def joins(self) -> bool:
        return len(self.weights) < len(self.sources)

    @property
    def picks(self) -> bool:
        """Whether it only copies some channels of its sources, as Concat and Slice do."""
        most = self.output.channels * self.weights[0, 0, ..., 0].size
        return bool(self.groups == 1 and not self.macs and np.count_nonzero(self.weights) <= most)

    def geometry(self) -> dict[str, Any]:
        """The fields that the float and the fixed-point form of a layer share."""
        shared = (field.name for field in fields(Layer) if field.name not in ("weights", "bias"))
        return {name: getattr(self, name) for name in shared}


@dataclass(frozen=True)
class Function:
    """A function of one value. A clamp has ``bounds``, and needs no table."""

    apply: Callable[[np.ndarray], np.ndarray]
    bounds: tuple[float, float] | None = None
    domain: tuple[float, float] | None = None
    """What its table covers, if that is not for the samples to say."""
    delicate: bool = False
    """Whether 256 entries may be too few."""
    tensor: str = ""
    """The ONNX tensor that the host makes instead, if a table will not do."""

    @property
    def increasing(self) -> bool:
        curve = self.apply(_PROBES)
        return bool(np.all(curve[1:] >= curve[:-1] - 1e-5))

    @property
    def scales(self) -> bool:
        """Whether scaling its input just scales its result, as with LeakyReLU."""
        thrice, curve = self.apply(_PROBES * 3), self.apply(_PROBES)
        return bool(np.isfinite(curve).all()) and np.allclose(thrice / 3, curve, rtol=1e-5, atol=0)

    def then(self, second: "Function") -> "Function":
        bounds = None
        if self.bounds and second.bounds:
            low, high = np.clip(self.bounds, *second.bounds)
            bounds = float(low), float(high)
        # The host takes over from the first part that is at fault.
        tensor = self.tensor if self.delicate > second.delicate else second.tensor or self.tensor
        delicate = second.delicate or self.delicate
        return Function(lambda x: second.apply(self.apply(x)), bounds, None, delicate, tensor)


IDENTITY = Function(lambda x: x, (-np.inf, np.inf))


def clamp(low: float, high: float) -> Function:
    return Function(lambda x: np.clip(x, low, high), bounds=(low, high))


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatLayer(Layer):
    activation: Function | None = None
    encoding: Encoding | None = None
    """Of the output, where an already quantised model states it."""
    product: str = ""
    """If its two sources are multiplied and not summed, the ONNX tensor that is their product."""

    @cached_property
    def copies(self) -> bool:
        """Whether each sum is just one value of a source, or padding."""
        if self.macs or self.bias.any() or not np.array_equal(self.weights, self.weights != 0):
            return False
        taps = np.count_nonzero(self.weights, axis=(0, 2, 3, 4))
        return bool(np.all(taps == np.prod(self.spread)))

    @cached_property
    def averages(self) -> bool:
        if not self.depthwise or len(self.weights) > 1 or self.bias.any() or self.spread != (1, 1):
            return False
        return np.allclose(self.weights, 1 / self.weights[0, 0].size, rtol=1e-6, atol=0)

    @property
    def moves(self) -> bool:
        """Whether its sums stay within the range of its sources, whose encoding they may keep."""
        return self.copies or self.averages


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
    """``layers`` are in running order, and ``outputs`` go to the host.

    Each of ``steps`` runs on the host, just before the first layer that needs its map.
    """

    input: Map
    layers: tuple[L, ...]
    outputs: tuple[Map, ...]
    steps: tuple[HostStep, ...] = ()

    def readers(self) -> Counter[Map]:
        """How often each map is read, by a layer or by the host."""
        nodes: tuple[Layer | HostStep, ...] = (*self.layers, *self.steps)
        return Counter([*self.outputs, *(map for node in nodes for map in node.sources)])

    def in_order(self) -> list[L | HostStep]:
        waiting = {step.output: step for step in self.steps}
        order: list[L | HostStep] = []

        def add(node: L | HostStep) -> None:
            for source in node.sources:
                if source in waiting:
                    add(waiting.pop(source))
            order.append(node)

        # What needs only the input goes first, where it does not cut the device's work in two.
        ready = {self.input}
        for step in self.steps:
            if ready.issuperset(step.sources):
                ready.add(step.output)
                order.append(waiting.pop(step.output))
        for layer in self.layers:
            add(layer)
        return order

    def pruned(self) -> "Graph[L]":
        """Without what no output depends on."""
        needed = set(self.outputs)
        for node in reversed(self.in_order()):
            if node.output in needed:
                needed.update(node.sources)
        return replace(
            self,
            layers=tuple(layer for layer in self.layers if layer.output in needed),
            steps=tuple(step for step in self.steps if step.output in needed),
        )
