"""Tensors on the device: their shapes, how ONNX sees them, and what their bytes mean."""

from dataclasses import dataclass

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

    def times(self, factors: np.ndarray) -> "Encoding":
        return Encoding(self.scale * factors, self.zero)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Rounded, but not yet limited to a byte."""
        return np.rint(values / self.scale + self.zero)

    def store(self, values: np.ndarray) -> np.ndarray:
        """NaN becomes the lowest byte."""
        return np.minimum(np.fmax(self.encode(values), 0), 255).astype(np.uint8)

    def store_counting(self, values: np.ndarray) -> tuple[np.ndarray, int]:
        """The bytes, and how many of the values were out of their range."""
        steps = self.encode(values)
        limited = np.clip(steps, 0, 255)
        return limited.astype(np.uint8), int(np.count_nonzero(limited != steps))

    def decode(self, stored: np.ndarray) -> np.ndarray:
        return (stored - self.zero.astype(np.float32)) * self.scale.astype(np.float32)


@dataclass(frozen=True, eq=False)
class Port:
    """An ONNX tensor where it meets the device."""

    name: str
    dtype: str
    view: View

    def tensor(self, values: np.ndarray) -> np.ndarray:
        """The tensor in a float map."""
        tensor = np.asarray(values.take(self.view.index))
        if np.dtype(self.dtype).kind != "f":
            np.rint(tensor, out=tensor)
        return tensor.astype(self.dtype, copy=False)

    def values(self, tensor: np.ndarray) -> np.ndarray:
        """The float map of a tensor that covers all of it."""
        values = np.empty(self.view.map.elements, np.float32)
        values[self.view.index.ravel()] = tensor.ravel()
        return values.reshape(self.view.map.shape)
