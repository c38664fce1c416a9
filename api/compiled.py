"""Compiling a model, and the folder that results."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnc.compiler import storage
from cnnc.compiler.heads import read_detection
from cnnc.compiler.model import FloatModel, Model
from cnnc.compiler.onnx_file import read_model
from cnnc.compiler.options import Options, board_options, parse_shape
from cnnc.compiler.report import report
from cnnc.hw.boards import DEFAULT_BOARD
from cnnc.hw.errors import BadInput
from cnnc.hw.protocol import DEFAULT_IP
from cnnc.prediction import frame_cost
from cnnc.runtime.detection import HeadDecoder
from cnnc.runtime.files import write_folder
from cnnc.runtime.samples import Sample, calibrate, samples
from cnnc.runtime.sources import Frames, Source, Tensors, open_source
from cnnc.runtime.streams import stream_files

if TYPE_CHECKING:
    from cnnc.hardware import Sources
    from cnnc.hw.flow import Bitstream

BUNDLED = {"pedestrian": Path(__file__).parent / "models" / "pedestrian"}
"""Each is a compiled-model folder, so it comes calibrated."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CompiledModel:
    """A compiled-model folder. It stands for its path wherever one is taken."""

    path: Path
    model: Model

    def __fspath__(self) -> str:
        return str(self.path)

    @cached_property
    def report(self) -> dict[str, Any]:
        cost = frame_cost(self.model)
        link = {"link_bytes": round(cost.bytes), "link_ms": cost.link_ms, "fps": cost.fps}
        return report(self.model) | link

    def save(self, imported: FloatModel, source: Source | None) -> None:
        """``imported`` is the model in float, and ``source`` what calibrated it, for the page."""
        from cnnc.page import render  # OpenCV is slow to import

        listing = self.model.schedule.listing()
        documents = {"report.json": self.report, "schedule.json": listing}
        files = {
            name: json.dumps(value, indent=1).encode() + b"\n" for name, value in documents.items()
        }
        sample = _first_sample(source, self.model) if source else None
        files["report.html"] = render(self.model, self.report, listing, imported.twin, sample)
        if not self.model.board.part and self.model.interface.framed:
            files |= stream_files(self.model)
        files[storage.MODEL_FILE] = storage.dump(self.model)
        if not storage.is_compiled(self.path):
            for name in files:
                if (self.path / name).exists():
                    raise BadInput(
                        f"{self.path / name} is not cnnc's; choose another folder with -o"
                    )
        write_folder(self.path, files)

    def calibrated_by(self, source: Source) -> "CompiledModel":
        """This model if it is calibrated. Otherwise ``source`` calibrates it, once and for all."""
        if self.model.calibrated:
            return self
        model = self.model
        imported = FloatModel(model.name, model.source(), model.options)
        compiled = CompiledModel(self.path, calibrate(imported, source))
        compiled.save(imported, source)
        log.warning("calibrated on %s; the ranges are saved in %s", source.name, self.path)
        return compiled

    def build(self) -> "Bitstream | Sources":
        """Puts the board's bitstream in the folder. It is the same for every model."""
        from cnnc import hardware

        return hardware.build(self.model, self.path)

    def flash(self, *, permanent: bool = False, loader_board: str | None = None) -> "Bitstream":
        """Loads the bitstream into the FPGA, or if ``permanent`` into the board's flash."""
        from cnnc import hardware

        return hardware.flash(self.model, self.path, permanent=permanent, board=loader_board)


def _first_sample(source: Source, model: Model) -> Sample:
    """It takes nothing from a stream that is yet to be run."""
    first = next(source.spread(1))
    one = Frames([first]) if source.pictures else Tensors(source.name, first, model.interface)
    return next(samples(one, model))


def load(folder: str | Path | CompiledModel) -> CompiledModel:
    path = Path(folder)
    return CompiledModel(path, storage.load(path))


def compile(
    model: str | Path,
    output: str | Path | None = None,
    *,
    board: str | Path = DEFAULT_BOARD,
    lanes: int | None = None,
    segments: int | None = None,
    link: str | None = None,
    baud: int | None = None,
    ip: str | None = None,
    rgmii_delays: Sequence[float] | None = None,
    calib: Any = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool = False,
    input_shape: str | Sequence[int] | None = None,
    decode: str | Path | None = None,
) -> CompiledModel:
    """Compiles an ONNX file into the folder ``output``, by default ``NAME.cnnc``.

    The options are those of ``cnnc compile``. ``calib`` may also be an array or a list of frames.
    """

    def numbers(values: Any) -> tuple[Any, ...]:
        return () if values is None else tuple(np.ravel(values).tolist())

    path = Path(model)
    bundled = storage.load(BUNDLED[model]) if isinstance(model, str) and model in BUNDLED else None
    shape = parse_shape(input_shape) if isinstance(input_shape, str) else numbers(input_shape)
    target: dict[str, Any] = board_options(board, lanes, segments)
    options = Options(
        **target,
        link=link or "",
        baud=baud or 0,
        ip=ip or DEFAULT_IP,
        rgmii_delays=numbers(rgmii_delays),
        mean=numbers(mean),
        std=numbers(std),
        bgr=bgr,
        input_shape=shape or None,
        detection=read_detection(Path(decode)) if decode else None,
    )
    imported = FloatModel(path.name, bundled.source() if bundled else read_model(path), options)
    source = None if calib is None else open_source(calib, imported.interface)
    if source:
        result = calibrate(imported, source)
    elif bundled and not (options.mean or options.std):
        result = imported.calibrated_like(bundled)
    else:
        result = imported.without_samples()
    compiled = CompiledModel(Path(output or f"{path.stem}.cnnc"), result)
    if detection := result.options.detection:
        # A head that does not match the outputs is refused now, and not on the first frame.
        HeadDecoder(detection, imported.graph.input)(imported.sample_outputs)
    compiled.save(imported, source)
    return compiled
