"""Images, videos and cameras, through OpenCV."""

import os
import re
import threading
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from cnnc.hw.errors import BadInput

from .sources import Source

IMAGE_SUFFIXES = (
    ".bmp",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
)

_LIVE_TIMEOUT_MS = 10_000

# Failures are reported here, by name. The libraries' own lines would only bury that.
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")


class Images(Source):
    pictures = True

    def __init__(self, name: str, paths: list[Path]) -> None:
        self.name, self.length, self.paths = name, len(paths), paths

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(_read_image, self.paths)

    def spread(self, wanted: int) -> Iterator[np.ndarray]:
        return (_read_image(self.paths[index]) for index in self._picks(wanted))


def _read_image(path: Path) -> np.ndarray:
    try:
        data = np.fromfile(path, np.uint8)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    try:
        picture = cv2.imdecode(data, cv2.IMREAD_COLOR) if data.size else None
    except cv2.error:
        raise BadInput(f"{path} has too many pixels to decode; shrink it") from None
    if picture is None:
        raise BadInput(f"{path} is not an image, or is cut short")
    return cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)


def _frames(capture: cv2.VideoCapture) -> Iterator[np.ndarray]:
    while (frame := capture.read()[1]) is not None:
        yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)


class VideoFile(Source):
    pictures = video = True

    def __init__(self, name: str) -> None:
        self.name = name
        capture = self._open()
        self.length = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0) or None
        self.fps = capture.get(cv2.CAP_PROP_FPS)
        if not capture.grab():
            raise BadInput(f"{name} is not a video, an image or a NumPy file that cnnc can read")

    def _open(self) -> cv2.VideoCapture:
        return cv2.VideoCapture(str(Path(self.name).resolve()), cv2.CAP_FFMPEG)

    def __iter__(self) -> Iterator[np.ndarray]:
        capture, read, seconds = self._open(), 0, 0.0
        for frame in _frames(capture):
            read, seconds = read + 1, capture.get(cv2.CAP_PROP_POS_MSEC) / 1e3
            yield frame
        # Many containers only estimate the count from their duration, so time has a say too.
        reached = max(read, seconds * self.fps + 1)
        if self.length and reached < 0.95 * self.length - 2:
            raise BadInput(
                f"{self.name} is cut short: it ends after {read} of {self.length} frames"
            )


class Live(Source):
    """A camera or a stream. Only its newest frame is kept, so a slow reader builds no backlog."""

    pictures = video = live = True

    def __init__(self, name: str) -> None:
        if name.isdecimal():
            self.name, self._capture = f"camera {name}", cv2.VideoCapture(int(name))
        else:
            timeouts = (cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, cv2.CAP_PROP_READ_TIMEOUT_MSEC)
            settings = [value for key in timeouts for value in (key, _LIVE_TIMEOUT_MS)]
            # A URL may hold a password, which must not reach messages.
            self.name = re.sub(r"//[^/]*@", "//", name)
            self._capture = cv2.VideoCapture(name, cv2.CAP_FFMPEG, settings)
        if not self._capture.isOpened():
            raise BadInput(f"cannot open {self.name}; is it connected, and free?")
        self.fps = self._capture.get(cv2.CAP_PROP_FPS)

    def spread(self, wanted: int) -> Iterator[np.ndarray]:
        return islice(_frames(self._capture), wanted)

    def __iter__(self) -> Iterator[np.ndarray]:
        newest: deque[np.ndarray] = deque(maxlen=1)
        changed, over = threading.Condition(), threading.Event()

        def watch() -> None:
            for frame in _frames(self._capture):
                with changed:
                    newest.append(frame)
                    changed.notify()
                if over.is_set():
                    break
            with changed:
                over.set()
                changed.notify()

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            while True:
                with changed:
                    changed.wait_for(lambda: newest or over.is_set())
                    if not newest:
                        raise BadInput(f"{self.name} stopped giving frames")
                    frame = newest.pop()
                yield frame
        finally:
            over.set()
            watcher.join()


def image_paths(folder: Path) -> list[Path]:
    """In name order, without hidden or stray files."""
    files = (file for file in folder.iterdir() if file.is_file() and file.name[0] != ".")
    return sorted(file for file in files if file.suffix.lower() in IMAGE_SUFFIXES)


def open_pictures(name: str) -> Source:
    if name.isdecimal() or "://" in name:
        return Live(name)
    path = Path(name)
    if path.is_dir():
        if paths := image_paths(path):
            return Images(name, paths)
        raise BadInput(f"{name} has no images ({', '.join(IMAGE_SUFFIXES)})")
    if not path.exists():
        raise BadInput(f"cannot read {name}: no such file or folder")
    return Images(name, [path]) if path.suffix.lower() in IMAGE_SUFFIXES else VideoFile(name)
