"""``cnnc run``: a whole source through a session, into files."""

import logging
import re
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from cnnc.hw.errors import BadInput
from cnnc.runtime.recording import ArrayRecorder, ArraysRecorder, BoxesRecorder, Recorder
from cnnc.runtime.sources import open_source
from cnnc.session import Result, Session

_MUCH_SATURATION = 0.05

log = logging.getLogger(__name__)


def run_source(
    session: Session,
    source: Any,
    *,
    frames: int | None = None,
    skip: bool = True,
    threshold: int | None = None,
    scales: Sequence[float] = (1,),
    score: float | None = None,
    output: str | None = None,
    held: str | None = None,
    boxes: str | None = None,
    video: str | None = None,
    show: bool = False,
) -> dict[str, Any]:
    """Gives the statistics. If the source or the board fails, the files keep what came."""
    opened = open_source(source, session.compiled.model.interface)
    if boxes:
        session.require_detector("--boxes")
    if (video or show) and not opened.pictures:
        raise BadInput(f"--video and --show need pictures, and {opened.name} gives tensors")
    read = re.sub(r"(?i)(\.npz):.*", r"\1", opened.name)
    paths = [Path(name).resolve() for name in (read, output, held, boxes, video) if name]
    if len(set(paths)) < len(paths):
        raise BadInput("the source and each file to write must have different names")

    person = []
    with ExitStack() as stack:
        sinks: list[Callable[[Result], None]] = []

        def record(recorder: Recorder[Any], pick: Callable[[Result], Any]) -> None:
            # Ctrl-C is how a live source ends.
            ends = (None, KeyboardInterrupt) if opened.live else (None,)
            stack.push(lambda error, *_: recorder.finish(cut_short=error not in ends))
            sinks.append(lambda result: recorder.add(pick(result)))

        def annotated(result: Result) -> np.ndarray:
            assert result.sample.picture is not None
            saved = max(1 - result.cycles / (model.schedule.cycles * len(scales)), 0)
            board_fps = session.statistics["board_fps"]
            caption = f"{fps:.0f} fps, {board_fps:.0f} predicted on a board, {saved:.0%} work saved"
            size = result.held.shape
            return display.annotate(
                result.sample.picture, result.boxes, result.tiles, size, caption
            )

        if output:
            record(ArraysRecorder(Path(output)), lambda result: result.outputs)
        if held:
            record(
                ArrayRecorder(Path(held)), lambda result: {"held": session.as_input(result.held)}
            )
        if boxes:
            record(BoxesRecorder(Path(boxes)), lambda result: result.boxes)
        if video or show:
            from cnnc.runtime import display  # OpenCV is slow to import
        if video:
            record(display.VideoRecorder(Path(video), opened.fps), annotated)
        window = stack.enter_context(closing(display.Window())) if show else None
        if window:
            sinks.append(lambda result: window.show(annotated(result)))

        options: dict[str, Any] = {"threshold": threshold, "scales": scales, "score": score}
        results = stack.enter_context(
            closing(session.stream(opened, limit=frames, skip=skip, **options))
        )
        model, started, fps = session.compiled.model, time.perf_counter(), 0.0
        for count, result in enumerate(results, 1):
            fps = count / (time.perf_counter() - started)
            log.info("frame %d, %.1f frames/s", count, fps)
            if result.boxes is not None:
                person.append(result.person)
            for sink in sinks:
                sink(result)
            if window and not window.open:
                break

    report = session.statistics | {"fps": fps}
    if report["saturated"] > _MUCH_SATURATION:
        log.warning(
            "%.0f%% of values are beyond the calibrated ranges; is the input scaled as before?",
            100 * report["saturated"],
        )
    return report | ({"person_frames": sum(person), "person": person} if person else {})
