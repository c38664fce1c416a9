"""Where samples come from: arrays of the model's own input, or pictures."""

import re
import zipfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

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

    def __iter__(self) -> Iterator[np.ndarray]:
        raise NotImplementedError

    def spread(self, wanted: int) -> Iterator[np.ndarray]:
        """Up to ``wanted`` samples from all through the source."""
        stride = max((self.length or 0) // wanted, 1)
        return islice(self, 0, wanted * stride, stride)

    def _picks(self, wanted: int) -> np.ndarray:
        """The indices for ``spread``, where the length is known."""
        assert self.length is not None
        return np.linspace(0, self.length - 1, min(wanted, self.length)).astype(int)


class Tensors(Source):
    """An array with samples along its first axis."""

    def __init__(self, name: str, array: np.ndarray, port: Port) -> None:
        shape = port.view.index.shape[1:]
        if array.dtype.kind not in "buif":
            raise BadInput(f"{name} holds {array.dtype} values, not numbers")
        if array.shape[1:] != shape or not array.size:
            wanted = ", ".join(map(str, shape))
            raise BadInput(
                f"{name} has shape {array.shape}, but input {port.name!r} needs (samples, {wanted})"
            )
        self.name, self.length, self._array, self._dtype = name, len(array), array, port.dtype

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self._sample, range(len(self._array)))

    def spread(self, wanted: int) -> Iterator[np.ndarray]:
        return map(self._sample, self._picks(wanted))

    def _sample(self, index: int) -> np.ndarray:
        sample = np.asarray(self._array[index : index + 1])
        if not np.isfinite(sample).all():
            raise BadInput(f"sample {index} of {self.name} has NaN or infinite values")
        return sample.astype(self._dtype)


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


def open_source(source: Any, port: Port) -> Source:
    """``source`` is anything that --source takes, an array, or an iterable of frames."""
    if isinstance(source, np.ndarray):
        return Tensors("the array", source, port)
    if not isinstance(source, str | int | Path):
        return Frames(source)
    name = str(source)
    if is_array_name(name):
        return Tensors(name, read_array(name), port)
    from .pictures import open_pictures  # OpenCV is slow to import

    return open_pictures(name)


def is_array_name(name: str) -> bool:
    return bool(_ARRAY_NAME.fullmatch(name))


def read_array(name: str) -> np.ndarray:
    found = _ARRAY_NAME.fullmatch(name)
    assert found is not None
    path, key = found.groups()
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            keys = loaded.files
            if key in keys or (key is None and len(keys) == 1):
                return loaded[key or keys[0]]
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise BadInput(f"{path} is not a NumPy file of numbers, or is cut short") from None
    raise BadInput(f"name one of the arrays in {path}, as {path}:KEY; it has {', '.join(keys)}")
