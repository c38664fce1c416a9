"""Frames with their boxes, changed tiles and live figures, in a video file or a window."""

import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np

from cnnc.compiler.reach import TILE
from cnnc.hw.errors import BadInput

from .recording import Recorder

_GREEN, _AMBER, _WHITE = (0, 255, 80), (255, 170, 0), (255, 255, 255)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}


def annotate(
    picture: np.ndarray,
    boxes: np.ndarray | None,
    tiles: np.ndarray | None,
    input_size: tuple[int, ...],
    caption: str,
) -> np.ndarray:
    """An RGB copy of ``picture``, tinted where work was redone."""
    height, width = picture.shape[:2]
    canvas = np.array(np.broadcast_to(picture.reshape(height, width, -1), (height, width, 3)))
    canvas = np.ascontiguousarray(canvas)
    if tiles is not None:
        rows = np.arange(height) * input_size[0] // (height * TILE)
        columns = np.arange(width) * input_size[1] // (width * TILE)
        changed = tiles[rows][:, columns]
        canvas[changed] = 0.6 * canvas[changed] + 0.4 * np.array(_AMBER)
    scale = max(width / 1280, 0.33)
    for left, top, across, down, score in [] if boxes is None else boxes.tolist():
        corner = round(left), round(top)
        cv2.rectangle(canvas, corner, (round(left + across), round(top + down)), _GREEN, 1)
        cv2.putText(canvas, f"{score:.2f}", (corner[0], corner[1] - 3), _FONT, scale, _GREEN)
    bar = round(40 * scale)
    canvas[:bar] //= 4
    cv2.putText(canvas, caption, (4, bar * 3 // 4), _FONT, scale, _WHITE, 1, cv2.LINE_AA)
    return canvas


class VideoRecorder(Recorder[np.ndarray]):
    """Every frame takes the size of the first."""

    def __init__(self, path: Path, fps: float) -> None:
        super().__init__(path)
        if path.suffix.lower() not in _CODECS:
            raise BadInput(f"the name of the video {path} must end in one of {', '.join(_CODECS)}")
        self._fps, self._size = fps if 0 < fps <= 240 else 10, (0, 0)
        with self._writing():
            self._folder = tempfile.TemporaryDirectory(dir=path.parent, prefix=".cnnc-")
        self._file = Path(self._folder.name, f"video{path.suffix}").resolve()
        self._writer = cv2.VideoWriter()

    def _add(self, item: np.ndarray) -> None:
        if not self.frames:
            codec = cv2.VideoWriter.fourcc(*_CODECS[self.path.suffix.lower()])
            self._size = item.shape[1], item.shape[0]
            if not self._writer.open(str(self._file), codec, self._fps, self._size):
                raise BadInput(f"cannot encode {self.path} at {self._size[0]}x{self._size[1]}")
        self._writer.write(cv2.cvtColor(cv2.resize(item, self._size), cv2.COLOR_RGB2BGR))

    def _write(self, draft: Path) -> None:
        self._writer.release()
        # OpenCV reports no failure to write, so the packets are counted.
        packets = cv2.VideoCapture(str(self._file), cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1])
        if sum(1 for _ in iter(packets.grab, False)) < self.frames:
            raise BadInput(f"cannot write all of {self.path}; is the disk full?")
        shutil.move(self._file, draft)

    def finish(self, *, cut_short: bool) -> None:
        with self._folder:
            super().finish(cut_short=cut_short)


class Window:
    """Tk shows the frames, because the OpenCV that installs on servers has no windows."""

    def __init__(self) -> None:
        try:
            import tkinter

            self._root = tkinter.Tk(className="cnnc")
        except Exception as error:  # ImportError, or the TclError that only tkinter defines
            raise BadInput(f"--show needs a display and Python's tkinter: {error}") from None
        self._image = tkinter.PhotoImage()
        tkinter.Label(self._root, image=self._image).pack()
        self.open = True
        self._root.protocol("WM_DELETE_WINDOW", self._dismiss)

    def _dismiss(self) -> None:
        self.open = False

    def show(self, canvas: np.ndarray) -> None:
        header = f"P6 {canvas.shape[1]} {canvas.shape[0]} 255\n".encode()
        self._image.configure(data=header + canvas.tobytes())
        self._root.update()

    def close(self) -> None:
        self._root.destroy()
