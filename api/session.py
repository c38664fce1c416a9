"""Running a compiled model on a device."""

import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from cnnc.compiled import CompiledModel, load
from cnnc.devices import link_kind, open_link
from cnnc.hw.errors import BadInput
from cnnc.runtime.changes import HeldFrame
from cnnc.runtime.detection import Decode
from cnnc.runtime.driver import Driver, Totals
from cnnc.runtime.overlap import one_ahead
from cnnc.runtime.pyramid import Pyramid
from cnnc.runtime.reference_device import ReferenceDriver
from cnnc.runtime.samples import Sample, samples
from cnnc.runtime.sources import Frames, Source, Tensors, open_source
from cnnc.runtime.tensors import HostSide, input_tensors, join_samples


@dataclass(frozen=True)
class Result:
    """One frame's outcome."""

    outputs: dict[str, np.ndarray]
    """As onnxruntime would give them for a batch of one."""
    cycles: int
    sample: Sample
    """What the source gave: its ``picture`` or its ``tensors``."""
    held: np.ndarray
    """The bytes that the device worked on: height, width, channels."""
    tiles: np.ndarray | None
    """Which squares of ``held`` changed, or None if the whole frame was computed."""
    boxes: np.ndarray | None = None
    """For a detector: rows of left, top, width, height and score, in the source's pixels."""

    @property
    def person(self) -> bool:
        return self.boxes is not None and len(self.boxes) > 0


class Session:
    """A compiled model on ``device``: ``"ref"``, ``"sim"``, a serial port or a ``udp://`` URL."""

    def __init__(self, folder: str | Path | CompiledModel, device: str = "ref") -> None:
        self.compiled, self.device = load(folder), device
        self._resources = ExitStack()
        self.link = open_link(device, self.compiled.model.options)
        if self.link:
            self._resources.enter_context(closing(self.link))
        self._turn = threading.Lock()  # a stream that was left may still have a frame under way
        self._started: tuple[Driver, HostSide] | None = None
        self._frames = self._values = self._saturated = 0
        self.threshold: int | None = None
        """The largest threshold that the last stream used, if it was skipping."""

    def close(self) -> None:
        with self._turn:
            self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def run(
        self, output_names: Sequence[str] | None, feeds: Mapping[str, np.ndarray]
    ) -> list[np.ndarray]:
        """Like onnxruntime's, for any number of samples along the first axis."""
        interface = self.compiled.model.interface
        source = Tensors("the feed", feeds, interface)
        names = output_names or interface.outputs
        if unknown := [name for name in names if name not in interface.outputs]:
            raise BadInput(f"the model's outputs are {list(interface.outputs)}, not {unknown}")
        results = [result.outputs for result in self.stream(source)]
        if len(results) == 1:
            return [results[0][name] for name in names]
        return [join_samples([outputs[name] for outputs in results]) for name in names]

    def require_detector(self, purpose: str) -> None:
        if self.compiled.model.options.detection is None:
            raise BadInput(
                f"cannot use {purpose} with no description of the head; compile with --decode"
            )

    def stream(
        self,
        frames: Any,
        *,
        limit: int | None = None,
        skip: bool = True,
        threshold: int | None = None,
        scales: Sequence[float] = (1,),
        score: float | None = None,
        decode: Decode | None = None,
    ) -> Generator[Result, None, None]:
        """A result for each frame of a source, or of an iterable of RGB or grey uint8 images.

        In video, what is within ``threshold`` of the held frame is skipped. By default the
        threshold follows the footage. ``decode`` stands in for the description of a head.
        """
        if threshold is not None and not 0 <= threshold <= 255:
            raise BadInput(f"the threshold must be 0 to 255, not {threshold}")
        if decode is None and (score is not None or list(scales) != [1]):
            self.require_detector("scales and a score")
        interface = self.compiled.model.interface
        if isinstance(frames, np.ndarray) and frames.dtype == np.uint8:
            frames = iter(frames)
        source = frames if isinstance(frames, Source) else open_source(frames, interface)
        driver, host = self._started = self._started or self._start(source)
        model = self.compiled.model
        pyramid = (
            Pyramid(model, scales, score, decode) if decode or model.options.detection else None
        )
        held = HeldFrame(threshold) if skip and source.video else None
        feed: Iterator[Sample] = islice(samples(source, model), limit)

        def compute(sample: Sample) -> Result:
            before = driver.totals.cycles
            frame = held.update(sample.map) if held else sample.map
            self.threshold = held.largest_threshold if held else None
            outputs, tiles = run(frame, sample.tensors)
            boxes = None
            if pyramid:
                boxes = pyramid.boxes(sample.picture, outputs, lambda map: run(map)[0])
            self._frames += 1
            self._saturated += sample.saturated
            return Result(outputs, driver.totals.cycles - before, sample, frame, tiles, boxes)

        def run(frame: np.ndarray, inputs: Any = None) -> tuple[Any, Any]:
            if not model.interface.framed:
                return host.outputs({}, frame, inputs), None
            with self._turn:
                answer = driver.run(frame, skip=held is not None)
            maps = {map: answer.maps[map] for map in model.quantised.graph.outputs}
            self._values += frame.size + sum(values.size for values in maps.values())
            self._saturated += host.saturated(maps)
            return host.outputs(maps, frame, inputs), answer.tiles

        # A caller's own iterable is read in step, as it may reuse its buffer or wait for results.
        if source.pictures and not isinstance(source, Frames):
            results = map(compute, one_ahead(feed))
            return one_ahead(results) if self.link else (result for result in results)
        return (compute(sample) for sample in feed)

    def as_input(self, held: np.ndarray) -> np.ndarray:
        """A held frame as the model's input tensor. Running that gives the very same outputs."""
        model = self.compiled.model
        if model.interface.other_inputs or not (model.interface.framed or model.options.std):
            raise BadInput("only a model with one input, which the device reads, has held frames")
        return input_tensors(model, held)[model.interface.input.name]

    def _start(self, source: Source) -> tuple[Driver, HostSide]:
        if not self.compiled.model.calibrated:
            # Another command may have calibrated the folder since it was opened.
            self.compiled = load(self.compiled).calibrated_by(source)
        model = self.compiled.model
        if self.link is None:
            return ReferenceDriver(model.quantised.graph, model.schedule), HostSide(model)
        return Driver(model.schedule, self.link), HostSide(model)

    @property
    def statistics(self) -> dict[str, Any]:
        """Totals over all frames so far."""
        model = self.compiled.model
        totals = self._started[0].totals if self._started else Totals()
        read = self._started[0].link.bytes_read if self._started else 0
        link_seconds = model.options.link_seconds(
            totals.bytes_sent, totals.bytes_received, read, link_kind(self.device)
        )
        seconds = totals.cycles / (model.board.clock_mhz * 1e6) + link_seconds
        return {
            "device": self.device,
            "frames": self._frames,
            **asdict(totals),
            "saturated": self._saturated / max(self._values, 1),
            "threshold": self.threshold,
            "board_fps": self._frames / seconds if seconds else 0.0,
        }
