"""What every operator is given, and the table that they all enter."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from ..graph import LONGEST_ROW_STRIDE, TALLEST_KERNEL, FloatLayer, Window
from ..maps import Map, Pair, View, channels_first


class Unsupported(Exception):
    """This form of the operator runs on the host. The message says why."""


class Misarranged(Unsupported):
    """The device could take this node if the host put its input in order."""


@dataclass(frozen=True, eq=False)
class Mosaic:
    """A tensor made of parts of several maps. ``index`` counts through one map after another."""

    maps: tuple[Map, ...]
    index: np.ndarray


Data = View | Mosaic


@dataclass(frozen=True)
class Node:
    """``inputs`` are data, constants, or None where omitted. ``result`` is a sample output."""

    op: str
    name: str
    inputs: list[Any]
    attributes: dict[str, Any]
    input_type: np.dtype
    """Of the first input."""
    result_name: str
    result: np.ndarray
    evaluate: Callable[[list[Any]], list[np.ndarray]]
    """Runs the node in onnxruntime on other inputs."""
    layers: list[FloatLayer] = field(default_factory=list)
    """Those that the node has made."""

    def data(self) -> Data:
        """The first input, when all the others are constants."""
        first, *others = self.inputs
        if not isinstance(first, Data) or any(isinstance(other, Data) for other in others):
            raise Unsupported("only its first input may depend on the model's input")
        return first

    def setting(self, position: int, name: str, default: Any = None) -> Any:
        """A value that newer opsets pass as an input, and older ones as an attribute."""
        given = self.inputs[position] if position < len(self.inputs) else None
        return self.attributes.get(name, default) if given is None else given

    def layer(
        self, sources: tuple[Map, ...], size: Pair, weights: np.ndarray, **fields: Any
    ) -> Map:
        channels, spread = weights.shape[1], fields.get("spread", (1, 1))[0]
        for window in (fields.get(name, Window()) for name in ("window", "pool")):
            if window.extent(0) > TALLEST_KERNEL * spread:
                raise Unsupported(f"its window is over {TALLEST_KERNEL} rows high")
            if window.strides[0] > LONGEST_ROW_STRIDE and size[0] > spread:
                raise Unsupported(f"its stride is over {LONGEST_ROW_STRIDE} rows")
        name = self.result_name + "'" * len(self.layers)
        fields = {"sum_size": size, "kinds": (self.op,)} | fields
        fields["bias"] = np.broadcast_to(fields.get("bias", 0.0), channels).astype(np.float32)
        output = Map(name, *size, channels)
        weights = weights.astype(np.float32, copy=False)
        self.layers.append(
            FloatLayer(name=self.name, sources=sources, output=output, weights=weights, **fields)
        )
        return output

    def by_channel(
        self, sources: tuple[Map, ...], size: Pair, gains: Any = 1.0, **fields: Any
    ) -> Map:
        """A depthwise layer with one weight for each source and channel."""
        channels = sources[0].channels
        kernel = fields.get("window", Window()).kernel
        gains = np.broadcast_to(gains, (len(sources), channels))[:, :, None, None, None]
        weights = np.broadcast_to(gains, (len(sources), channels, *kernel, 1))
        return self.layer(sources, size, weights, groups=channels, **fields)

    def view(self, map: Map, order: Callable[[Map], np.ndarray] = channels_first) -> View:
        """The node's result, when it is all of ``map``."""
        return View(map, order(map).reshape(self.result.shape))

    def window(self, source: Map, kernel: Any) -> tuple[Window, Pair]:
        """The node's window and output size. All of ONNX's ways to pad end here."""
        get = self.attributes.get
        window = Window(pair(kernel, 1), pair(get("strides", ()), 1), pair(get("dilations", ()), 1))
        size = pair(self.result.shape[2:], 1)
        mode = get("auto_pad", b"NOTSET")
        if mode.startswith(b"SAME"):
            totals = (max(window.reach(i, size[i]) - source.size[i], 0) for i in range(2))
            pads = [(total + (mode == b"SAME_LOWER")) // 2 for total in totals]
        else:
            pads = get("pads", [])[: self.result.ndim - 2]
        return replace(window, pads=pair(pads, 0)), size


def pair(values: Any, fill: int) -> Pair:
    """Rows and columns. A 1-D setting is for the columns."""
    if len(values) > 2:
        raise Unsupported("it has more than two spatial axes")
    rows, columns = [fill, fill, *map(int, values)][-2:]
    return rows, columns


Lower = Callable[[Node], Data | list[Data]]
F = TypeVar("F", bound=Lower)


@dataclass(frozen=True)
class Operator:
    lower: Lower
    limits: str


OPERATORS: dict[str, Operator] = {}


def operator(*names: str, limits: str = "") -> Callable[[F], F]:
    def add(lower: F) -> F:
        OPERATORS.update(dict.fromkeys(names, Operator(lower, limits)))
        return lower

    return add
