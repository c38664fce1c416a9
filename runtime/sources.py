"""Where samples come from: arrays of the model's own input, or pictures."""

import re
import zipfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from cnnc.compiler.lowering import Interface
from cnnc.compiler.maps import Port
from cnnc.hw.errors import BadInput

_ARRAY_NAME = re.compile(r"(.*?\.np[yz])(?::(.*))?", re.IGNORECASE)


class Source:
    """Gives samples in order. ``length`` is None if it is not known ahead."""

    name: str
    length: int | None = None
    fps = 0.0
    pictures = False
    """Samples are RGB or grey bytes of any size, and not tensors."""
    video = False
    """Each sample follows on from the one before."""
    live = False

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError

    def spread(self, wanted: int) -> Iterator[Any]:
        """Up to ``wanted`` samples from all through the source."""
        stride = max((self.length or 0) // wanted, 1)
        return islice(self, 0, wanted * stride, stride)

    def _picks(self, wanted: int) -> np.ndarray:
        """The indices for ``spread``, where the length is known."""
        assert self.length is not None
        return np.linspace(0, self.length - 1, min(wanted, self.length)).astype(int)


class Tensors(Source):
    """An array for each input, with samples along its first axis. It gives them by name."""

    def __init__(self, name: str, arrays: Mapping[str, Any], interface: Interface) -> None:
        names = [port.name for port in interface.inputs]
        if set(arrays) != set(names):
            inputs = f"inputs are {names}" if len(names) > 1 else f"input is {names[0]!r}"
            raise BadInput(f"the model's {inputs}, and {name} has {list(arrays)}")
        self.name, self._interface = name, interface
        self._arrays = {
            x: self._samples(np.asanyarray(arrays[x.name]), x) for x in interface.inputs
        }
        lengths = {port.name: len(array) for port, array in self._arrays.items()}
        self.length = max(lengths.values())
        if not {*lengths.values()} <= {1, self.length}:
            raise BadInput(f"the arrays of {name} differ in their numbers of samples: {lengths}")

    def _samples(self, array: np.ndarray, port: Port) -> np.ndarray:
        """Samples, then the input's whole shape. The array may use its batch axis to count them."""
        shape = port.view.index.shape
        if array.dtype.kind not in "buif":
            raise BadInput(f"{self.name} holds {array.dtype} values, not numbers")
        if array.shape == shape:
            return array[None]
        batches = tuple(size * self._interface.batch for size in shape[:1]) + shape[1:]
        joined = (
            array.ndim and array.shape[1:] == shape[1:] and len(array) % max([1, *shape[:1]]) == 0
        )
        if not array.size or not (joined or array.shape[1:] == batches):
            wanted = ", ".join(map(str, ("samples", *shape[shape[:1] == (1,) :])))
            raise BadInput(
                f"{self.name} has shape {array.shape}, but input {port.name!r} needs ({wanted})"
            )
        return array.reshape(-1, *shape)

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        return map(self._sample, range(self.length or 0))

    def spread(self, wanted: int) -> Iterator[dict[str, np.ndarray]]:
        return map(self._sample, self._picks(wanted))

    def _sample(self, index: int) -> dict[str, np.ndarray]:
        """An input with just one sample gives it every time."""
        tensors = {port: np.asarray(x[index % len(x)]) for port, x in self._arrays.items()}
        framed = self._interface.inputs[: self._interface.framed]
        if not all(np.isfinite(tensors[port]).all() for port in framed):
            raise BadInput(f"sample {index} of {self.name} has NaN or infinite values")
        return {port.name: tensor.astype(port.dtype) for port, tensor in tensors.items()}


class Frames(Source):
    """Video frames that a program hands over."""

    name = "the stream"
    pictures = video = True

    def __init__(self, frames: Iterable[np.ndarray]) -> None:
        self._frames = iter(frames)
        self._ahead: deque[np.ndarray] = deque()

    def __iter__(self) -> Iterator[np.ndarray]:
        while self._ahead:
            yield self._ahead.popleft()
        yield from map(self._checked, self._frames)

    def spread(self, wanted: int) -> Iterator[np.ndarray]:
        # They cannot be had twice, so they are kept for the run itself.
        self._ahead.extend(self._checked(frame).copy() for frame in islice(self._frames, wanted))
        return iter(list(self._ahead))

    @staticmethod
    def _checked(frame: np.ndarray) -> np.ndarray:
        frame = np.asarray(frame)
        shaped = frame.ndim in (2, 3) and frame.shape[2:] in ((), (1,), (3,)) and frame.size
        if frame.dtype != np.uint8 or not shaped:
            raise BadInput(
                f"a frame must be uint8, height x width or height x width x 3 (RGB), "
                f"not {frame.dtype} of shape {frame.shape}"
            )
        return frame


def open_source(source: Any, interface: Interface) -> Source:
    """``source`` is anything that --source takes, an array, arrays by name, or frames."""
    first = interface.input.name
    if isinstance(source, np.ndarray | Mapping):
        arrays = source if isinstance(source, Mapping) else {first: source}
        return Tensors("the array", arrays, interface)
    name = str(source) if isinstance(source, str | int | Path) else ""
    if is_array_name(name):
        keys = [port.name for port in interface.inputs]
        return Tensors(name, read_arrays(name, keys), interface)
    if interface.other_inputs:
        raise BadInput("the model has several inputs; pass a .npz with an array named after each")
    if not isinstance(source, str | int | Path):
        return Frames(source)
    from .pictures import open_pictures  # OpenCV is slow to import

    return open_pictures(name)


def is_array_name(name: str) -> bool:
    return bool(_ARRAY_NAME.fullmatch(name))


def read_array(name: str) -> np.ndarray:
    return read_arrays(name, [""])[""]


def read_arrays(name: str, wanted: Sequence[str]) -> dict[str, np.ndarray]:
    """Those that are ``wanted``. The only array, or the one that is named, stands for the first."""
    found = _ARRAY_NAME.fullmatch(name)
    assert found is not None
    path, key = found.groups()
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {wanted[0]: loaded}
        with loaded:
            keys = loaded.files
            if key in keys or (key is None and len(keys) == 1):
                return {wanted[0]: loaded[key or keys[0]]}
            if key is None and set(wanted) <= set(keys):
                return {key: loaded[key] for key in wanted}
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except MemoryError:
        raise BadInput(f"{path} is too large to unpack; save its array as a .npy") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise BadInput(f"{path} is not a NumPy file of numbers, or is cut short") from None
    if len(wanted) > 1:
        raise BadInput(f"the model's inputs are {list(wanted)}, and {path} has {keys}")
    raise BadInput(f"name one of the arrays in {path}, as {path}:KEY; it has {', '.join(keys)}")
