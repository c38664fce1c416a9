"""``cnnc explore``: how a model would do on every board, and which board to buy."""

import logging
import math
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from cnnc.compiled import compile
from cnnc.compiler.model import Model
from cnnc.compiler.report import report
from cnnc.hw.boards import BOARDS
from cnnc.hw.errors import BadInput
from cnnc.prediction import Cost, frame_cost, on_board
from cnnc.runtime.changes import HeldFrame
from cnnc.runtime.samples import pixel_map, samples
from cnnc.runtime.sources import open_source
from cnnc.summary import layer_label

DEFAULT_FRAMES = 100
_WHOLE_FRAMES = 2
_LAYERS_NAMED = 3
_NOTABLE_SHARE = 0.3

log = logging.getLogger(__name__)


def require_rate(fps: float) -> None:
    if not 0 < fps < math.inf:
        raise BadInput(f"--fps must be a number above 0, not {fps}")


def explore(
    model: str | Path,
    *,
    fps: float | None = None,
    source: Any = None,
    frames: int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """A row for each board, and the smallest that reaches ``fps``. ``options`` are compile's.

    With video as the ``source``, the goal may be met by skipping.
    """
    if fps is not None:
        require_rate(fps)
    with TemporaryDirectory() as scratch:
        quantised = compile(model, scratch, **options).model
    if not quantised.quantised.graph.layers:
        raise BadInput("there is nothing to explore, as the host runs all of this model")
    whole, video = _footage(quantised, source, frames or DEFAULT_FRAMES)
    rows, best = [], {}
    for name in BOARDS:
        log.info("trying %s", name)
        placed = on_board(quantised, name)
        row: dict[str, Any] = {"board": name, "link": placed.options.link}
        try:
            cost = frame_cost(placed, whole)
        except BadInput as error:
            log.warning("%s cannot run it: %s", name, error)
            rows.append(row | {"paged": True, "latency_ms": None, "fps": 0.0, "limit": "memory"})
            continue
        row |= {
            "paged": placed.schedule.paged,
            "latency_ms": 1e3 * cost.seconds["compute"],
            "link_ms": cost.link_ms,
            "fps": cost.fps,
            "limit": cost.limit,
        }
        if video:
            skips = placed.schedule.skipping is not None
            every, cost = cost, frame_cost(placed, video, skip=True) if skips else cost
            row["skip_fps"] = cost.fps
            row["fewer_cycles"] = every.cycles / cost.cycles
            row["fewer_bytes"] = every.bytes / cost.bytes
        rows.append(row)
        best[name] = placed, cost
    return {"boards": rows, **_verdict(best, fps, skipping=bool(video))}


def _footage(model: Model, source: Any, count: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """A few whole frames and, if it is video, the frames that a board would hold."""
    if source is None:
        return [], []
    opened, input = open_source(source, model.interface), model.quantised.graph.input
    if opened.pictures and input.channels in (1, 3):
        # No answer is given, so it does not matter how the model scales its pixels.
        maps = (pixel_map(picture, input, model.options) for picture in opened)
    else:
        maps = (sample.map for sample in samples(opened, model))
    if not opened.video:
        log.warning("%s is not video, so nothing in it is skipped", opened.name)
    frames = list(islice(maps, count if opened.video else _WHOLE_FRAMES))
    return frames[:_WHOLE_FRAMES], list(map(HeldFrame(None).update, frames)) if opened.video else []


def _verdict(
    boards: Mapping[str, tuple[Model, Cost]], fps: float | None, *, skipping: bool
) -> dict[str, Any]:
    fastest = max(boards, key=lambda name: boards[name][1].fps)
    model, cost = boards[fastest]
    how = " on average over this footage" if skipping else ""
    if fps is None:
        name = next((name for name in boards if not boards[name][0].schedule.paged), None)
        advice = (
            f"{name} is the smallest board that keeps the model on chip. Pass --fps to set a goal."
            if name
            else f"No board keeps the model on chip, and {fastest} is the fastest."
        )
        return {"recommended": name or fastest, "advice": advice}
    if name := next((name for name in boards if boards[name][1].fps >= fps), None):
        advice = f"{name} is the smallest board that reaches {fps:,.12g} frames/s{how}."
        return {"recommended": name, "advice": advice}
    advice = (
        f"No board reaches {fps:,.12g} frames/s{how}. The fastest is {fastest}, at "
        f"{cost.fps:,.1f}, limited by {cost.limit}."
    )
    shares = sorted(((time * fps, cause) for cause, time in cost.seconds.items()), reverse=True)
    remedies = (_remedy(model, cause, share) for share, cause in shares if share > _NOTABLE_SHARE)
    return {"recommended": None, "advice": "\n".join([advice, *remedies])}


def _remedy(model: Model, cause: str, share_of_budget: float) -> str:
    graph, layers = model.quantised.graph, report(model)["layers"]

    def largest(amounts: list[int], unit: str) -> str:
        chosen = np.argsort(np.negative(amounts), kind="stable")[:_LAYERS_NAMED]
        return ", ".join(f"{layer_label(layers, i)} ({amounts[i]:,} {unit})" for i in chosen)

    takes = f"takes {share_of_budget:,.0%} of the time allowed"
    if cause == "compute":
        slowest = largest([layer["cycles"] for layer in layers], "cycles")
        return f"Computing {takes}. Use fewer channels, or an earlier stride, in {slowest}."
    if cause == "memory":
        return (
            f"Paging {takes}: the chip has {model.board.engine.memory_bytes:,} bytes. Shrink the "
            f"weights of {largest([layer.weights.size for layer in graph.layers], 'bytes')}, or "
            f"the maps of {largest([layer.output.elements for layer in graph.layers], 'bytes')}."
        )
    ends = [layer.output.elements * (layer.output in graph.outputs) for layer in graph.layers]
    end = f"the output of {layer_label(layers, int(np.argmax(ends)))} ({max(ends):,} values)"
    input = f"the input ({graph.input.elements:,} bytes)"
    steps = ", and replace the operators that run on the host between layers" if graph.steps else ""
    larger = end if 2 * max(ends) > graph.input.elements else input
    return f"The link {takes}. Shrink {larger}{steps}."
