"""Scores the float model and the fixed-point one on the same labelled samples."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cnnc.compiled import CompiledModel
from cnnc.compiler.onnx_file import any_size, start_session
from cnnc.hw.errors import BadInput
from cnnc.runtime.detection import Decode
from cnnc.runtime.labels import Boxes, Classes, read_class_folders, read_labels
from cnnc.runtime.metrics import Score, average_precision, top1
from cnnc.runtime.pyramid import Pyramid
from cnnc.runtime.sources import open_source
from cnnc.runtime.tensors import input_tensors
from cnnc.session import Result, Session

SCORE_FLOOR = 0.02
_VIDEO_RUN = 20

log = logging.getLogger(__name__)


def evaluate(
    folder: str | Path | CompiledModel,
    source: Any,
    labels: str | Path | None = None,
    *,
    frames: int | None = None,
    skip: bool = True,
    threshold: int | None = None,
    scales: Sequence[float] = (1,),
    decode: Decode | None = None,
) -> dict[str, Any]:
    """Top-1 for class labels, or AP for boxes. A source of class folders needs no ``labels``."""
    session = Session(folder)
    model = session.compiled.model
    truth: Classes | Boxes
    if Path(labels or str(source)).is_dir():
        truth = read_class_folders(Path(labels or source))
    elif labels is None:
        raise BadInput("pass --labels, unless the source has a folder of images for each class")
    else:
        truth = read_labels(str(labels), open_source(source, model.interface))
    if isinstance(truth, Boxes) and not decode:
        session.require_detector("labels that are boxes")
    count = len(truth.labels) if isinstance(truth, Classes) else max(truth.frames) + 1
    boxes: dict[str, Any] = (
        {"scales": scales, "score": SCORE_FLOOR, "decode": decode}
        if isinstance(truth, Boxes)
        else {}
    )
    results = session.stream(
        truth.source, limit=min(frames or count, count), skip=skip, threshold=threshold, **boxes
    )

    model = session.compiled.model
    original = start_session(any_size(model.source()))
    pyramid = Pyramid(model, scales, SCORE_FLOOR, decode)

    def run_float(map: np.ndarray, inputs: Any = None) -> dict[str, np.ndarray]:
        outputs = original.run(None, inputs or input_tensors(model, map))
        return dict(zip(model.interface.outputs, outputs, strict=True))

    def answers(result: Result) -> tuple[Any, Any]:
        outputs = run_float(result.sample.map, result.sample.tensors)
        if isinstance(truth, Boxes):
            return pyramid.boxes(result.sample.picture, outputs, run_float), result.boxes
        return _best_class(outputs, truth), _best_class(result.outputs, truth)

    pairs = {}
    for index, result in enumerate(results):
        log.info("scoring sample %d of %d", index + 1, count)
        if isinstance(truth, Classes) or index in truth.frames:
            pairs[index] = answers(result)
    if not pairs:
        raise BadInput(f"no frame of {truth.source.name} that was run has labels")

    def score(side: int) -> Score:
        found = {index: pair[side] for index, pair in pairs.items()}
        if isinstance(truth, Classes):
            return top1(np.array(list(found.values())) == truth.labels[: len(found)])
        return average_precision(truth.frames, found, run=_VIDEO_RUN if truth.source.video else 1)

    report: dict[str, Any] = {"metric": "top1" if isinstance(truth, Classes) else "ap50"}
    for side, key in enumerate(("float", "fixed")):
        scored = score(side)
        report |= {key: scored.value, f"{key}_interval": list(scored.interval)}
    return report | {"samples": len(pairs)}


def _best_class(outputs: dict[str, np.ndarray], truth: Classes) -> int:
    scores = next(iter(outputs.values())).ravel()
    if len(scores) <= max(truth.labels.max(), 1):
        raise BadInput(
            f"labels go up to class {truth.labels.max()}, and the model has {len(scores)} scores"
        )
    return int(scores.argmax())
