"""Result files that grow on disk frame by frame, so that memory stays flat."""

import json
import logging
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Generic, TypeVar

import numpy as np

from cnnc.hw.errors import BadInput

from .files import replacing
from .tensors import join_samples

T = TypeVar("T")

log = logging.getLogger(__name__)


class Recorder(Generic[T]):
    """Takes one item a frame. ``finish`` puts the file in place, if there was any frame."""

    def __init__(self, path: Path) -> None:
        self.path, self.frames = path, 0
        if path.is_dir() or not path.parent.is_dir():
            raise BadInput(f"cannot write {path}: it is a folder, or its folder does not exist")

    def add(self, item: T) -> None:
        with self._writing():
            self._add(item)
        self.frames += 1

    def finish(self, *, cut_short: bool) -> None:
        """A run that was ``cut_short`` replaces no earlier file."""
        if not self.frames:
            return
        path = self.path
        while cut_short and path.exists():
            path = path.with_stem(f"{path.stem}.partial")
        with replacing(path) as draft:
            self._write(draft)
        if path != self.path:
            log.warning(
                "%s is as it was; this run's %d frames are in %s", self.path, self.frames, path
            )

    def _add(self, item: T) -> None:
        raise NotImplementedError

    def _write(self, draft: Path) -> None:
        raise NotImplementedError

    def _scratch(self) -> IO[bytes]:
        with self._writing():
            return tempfile.TemporaryFile(dir=self.path.parent)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BadInput(f"cannot write {self.path}: {error.strerror}") from None


class _Samples:
    def __init__(self, name: str, scratch: IO[bytes], first: np.ndarray) -> None:
        self.name, self.scratch, self.first = name, scratch, first

    def add(self, tensor: np.ndarray) -> None:
        if tensor.shape != self.first.shape:
            raise BadInput(f"{self.name!r} changes shape from frame to frame, so it is no array")
        self.scratch.write(tensor.tobytes())

    def write(self, file: IO[bytes], frames: int) -> None:
        sample = join_samples([self.first])
        header = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(sample))
        np.lib.format.write_array_header_1_0(file, header | {"shape": (frames, *sample.shape[1:])})
        with self.scratch:
            self.scratch.truncate(frames * sample.nbytes)
            self.scratch.seek(0)
            shutil.copyfileobj(self.scratch, file)


class ArraysRecorder(Recorder[Mapping[str, np.ndarray]]):
    """An .npz with an array for each name."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._arrays: dict[str, _Samples] = {}

    def _add(self, item: Mapping[str, np.ndarray]) -> None:
        for name, tensor in item.items():
            if name not in self._arrays:
                self._arrays[name] = _Samples(name, self._scratch(), tensor)
            self._arrays[name].add(tensor)

    def _write(self, draft: Path) -> None:
        with zipfile.ZipFile(draft, "w") as archive:
            for name, samples in self._arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    samples.write(file, self.frames)


class ArrayRecorder(ArraysRecorder):
    """An .npy of the one array that it is given."""

    def _write(self, draft: Path) -> None:
        (samples,) = self._arrays.values()
        with draft.open("wb") as file:
            samples.write(file, self.frames)


def coco_results(image_id: int, boxes: np.ndarray) -> list[dict[str, object]]:
    return [
        {"image_id": image_id, "category_id": 1, "bbox": box[:4], "score": box[4]}
        for box in np.column_stack([boxes[:, :4].round(2), boxes[:, 4].round(5)]).tolist()
    ]


class BoxesRecorder(Recorder[np.ndarray]):
    """COCO results JSON, with the frame's index as ``image_id``."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._entries = self._scratch()

    def _add(self, item: np.ndarray) -> None:
        entries = (f",\n{json.dumps(entry)}" for entry in coco_results(self.frames, item))
        self._entries.write("".join(entries).encode())

    def _write(self, draft: Path) -> None:
        with self._entries, draft.open("wb") as file:
            self._entries.seek(1)  # past the first comma
            file.write(b"[")
            shutil.copyfileobj(self._entries, file)
            file.write(b"\n]\n")
