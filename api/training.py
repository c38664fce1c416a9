"""``cnnc train``: from labelled images to a model that meets a board's budget."""

import json
import logging
import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from cnnc.compiled import BUNDLED, CompiledModel, compile, load
from cnnc.compiler.model import FloatModel, Model
from cnnc.compiler.options import Options, board_options, parse_shape
from cnnc.evaluation import evaluate
from cnnc.exploring import require_rate
from cnnc.hw.boards import BOARDS, DEFAULT_BOARD
from cnnc.hw.errors import BadInput
from cnnc.prediction import frame_cost, on_board
from cnnc.runtime.files import replacing
from cnnc.train import designs
from cnnc.train.checks import Survey, findings, read_picture, survey
from cnnc.train.datasets import DataSet, read_data
from cnnc.train.designs import Design, Shape
from cnnc.train.export import detector_weights, to_onnx

DEFAULT_FPS = 10
_LONGEST_SIDE = 640
_MARGIN = 1.02
"""The bytes on the link vary a little with the weights and the picture."""

log = logging.getLogger(__name__)


def train(
    data: str | Path,
    output: str | Path | None = None,
    *,
    board: str | Path = DEFAULT_BOARD,
    link: str | None = None,
    baud: int | None = None,
    fps: float = DEFAULT_FPS,
    input_shape: str | Sequence[int] | None = None,
    steps: int | None = None,
    from_scratch: bool = False,
    check: bool = False,
) -> dict[str, Any]:
    """Writes the ONNX file ``output``, and beside it the compiled model. See docs/training.md.

    With ``check`` it only checks the data and chooses the network, which needs no PyTorch.
    """
    require_rate(fps)
    target: dict[str, Any] = board_options(board, None, None)
    options = Options(**target, link=link or "", baud=baud or 0)
    path = Path(output or f"{Path(data).resolve().stem}.onnx")
    if not check:
        _require_room(path, named=output is not None)
    surveyed = survey(read_data(Path(data)))
    dataset = surveyed.data
    design, model = _choose(_designs(surveyed, input_shape), options, fps)
    found = list(findings(surveyed, design.shape))
    for finding in found:
        log.warning("%s", finding)
    report: dict[str, Any] = {
        "training_images": len(dataset.training),
        "held_out_images": len(dataset.held_out),
        "classes": list(dataset.classes) or None,
        "findings": found,
        "board": options.board,
        "input_shape": [1, *design.shape],
        "channels": [layer.channels for layer in design.layers],
        "macs": model.interface.macs,
        "paged": model.schedule.paged,
        "fps": frame_cost(model).fps,
    }
    if check:
        return report
    if find_spec("torch") is None:
        raise BadInput(
            "training needs PyTorch: install it with `pip install torch`, or cnnc with its "
            "[train] extra. The data is fit to train on"
        )
    from cnnc.train.recipes import learn

    start = None
    if not (dataset.classes or from_scratch):
        start = detector_weights(designs.PEDESTRIAN, load(BUNDLED["pedestrian"]).model.source())
    weights = learn(design, dataset.training, steps, start)
    with replacing(path) as draft:
        draft.write_bytes(to_onnx(design, weights).SerializeToString())

    # Shuffled, as calibration takes the first few.
    order = np.random.default_rng(0).permutation(len(dataset.training))
    calib = (read_picture(dataset.training[index]) for index in order)
    folder = path.with_suffix(".cnnc")
    compiled = compile(path, folder, board=board, link=link, baud=baud, calib=calib)
    report |= {"fps": compiled.report["fps"], **_score(compiled, dataset, compare=bool(start))}
    if report.get("bundled", 0) > report["fixed"]:
        log.warning("the bundled detector scores better on these images; add data, or use that")
    return report | {"model": str(path), "folder": str(folder)}


def _require_room(path: Path, *, named: bool) -> None:
    if path.suffix.lower() != ".onnx" or path.is_dir() or not path.parent.is_dir():
        raise BadInput(f"cannot write {path}; name an .onnx file in a folder that exists")
    if not named and (path.exists() or path.with_suffix(".cnnc").exists()):
        raise BadInput(f"there is already a model {path.stem}; pass -o {path} to replace it")


def _designs(surveyed: Survey, input_shape: str | Sequence[int] | None) -> list[Design]:
    data, shape = surveyed.data, _shape(input_shape, colour=bool(surveyed.data.classes))
    if data.classes:
        return designs.classifiers(surveyed.native, shape, data.classes, len(data.training))
    return designs.detectors(surveyed.native, shape, surveyed.object_sizes)


def _shape(given: str | Sequence[int] | None, *, colour: bool) -> Shape | None:
    match parse_shape(given) if isinstance(given, str) else given:
        case None:
            return None
        case (1, channels, height, width) if (
            channels in ((1, 3) if colour else (1,))
            and min(height, width) >= designs.STRIDE
            and max(height, width) <= _LONGEST_SIDE
        ):
            return channels, height, width
    raise BadInput(
        f"--input-shape must be like 1x1x96x128, with sides of {designs.STRIDE} to "
        f"{_LONGEST_SIDE}, and 1 channel or, for a classifier, 3"
    )


def _choose(candidates: list[Design], options: Options, fps: float) -> tuple[Design, Model]:
    """The first that is fast enough and stays on chip, or failing that is fast enough."""
    paged, tried = None, []
    for design in candidates:
        log.info("timing a network with an input of %dx%d", design.shape[2], design.shape[1])
        onnx_model = to_onnx(design, design.random_weights())
        model = FloatModel("a trial network", onnx_model, options).without_samples()
        tried.append((cost := frame_cost(model), model))
        if cost.fps >= fps * _MARGIN:
            if not model.schedule.paged:
                return design, model
            paged = paged or (design, model)
    if paged:
        return paged
    cost, model = max(tried, key=lambda trial: trial[0].fps)
    rates = {name: frame_cost(on_board(model, name)).fps for name in BOARDS}
    able = [name for name in rates if rates[name] >= fps * _MARGIN]
    remedy = f"no board reaches more than {max(rates.values()):,.0f}; lower --fps"
    raise BadInput(
        f"{options.board} cannot reach {fps:,.12g} frames/s: the smallest network gives "
        f"{cost.fps:,.0f}, limited by {cost.limit}; "
        + (f"use --board {able[0]}, or lower --fps" if able else remedy)
    )


def _score(compiled: CompiledModel, data: DataSet, *, compare: bool) -> dict[str, Any]:
    """As ``cnnc eval`` would on a folder of the held-out images."""
    with TemporaryDirectory() as scratch:
        names = [f"{index:06}{x.path.suffix}" for index, x in enumerate(data.held_out)]
        for name, example in zip(names, data.held_out, strict=True):
            shutil.copyfile(example.path, Path(scratch, name))
        labels = Path(scratch, "labels.npy" if data.classes else "labels.json")
        if data.classes:
            np.save(labels, [example.label for example in data.held_out])
        else:
            images = [{"id": id, "file_name": name} for id, name in enumerate(names)]
            boxes = [
                {"image_id": id, "bbox": box[:4], "iscrowd": box[4]}
                for id, example in enumerate(data.held_out)
                for box in example.boxes
            ]
            labels.write_text(json.dumps({"images": images, "annotations": boxes}))
        score = evaluate(compiled, scratch, labels)
        if compare:
            shape = compiled.report["input_shape"]
            bundled = compile("pedestrian", Path(scratch, "bundled"), input_shape=shape)
            score["bundled"] = evaluate(bundled, scratch, labels)["fixed"]
        return score
