"""Figures for ``cnnc explore`` and ``cnnc train``."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from corpus import CLASSIFIERS, labelled_set
from timing import timed

import cnnc

Rows = Iterator[dict[str, Any]]


def explore(corpus: Path, scratch: Path) -> Rows:
    """It is given the model alone. The RTL runs the calibrated model on real samples."""
    for name in (*list(CLASSIFIERS)[:3], "pedestrian"):
        if name == "pedestrian":
            path, calib, source = name, None, corpus / "video/vtest.avi"
        else:
            path = corpus / "models" / f"{name}.onnx"
            calib = source = labelled_set(corpus, name)[0][:64]
        report, times = timed("explore", path)
        yield {"model": name, **times}
        for row in report["boards"]:
            model = cnnc.compile(path, scratch / name, board=row["board"], calib=calib)
            with cnnc.Session(model, "sim") as session:
                list(session.stream(source, limit=2, skip=False))
                counted = session.statistics["board_fps"]
            yield {"model": name, **row, "simulated": counted, "error": row["fps"] / counted - 1}


def training(corpus: Path, scratch: Path) -> Rows:
    def row(data: Path, source: Path, *words: object) -> dict[str, Any]:
        report, times = timed("train", data, "-o", data.with_suffix(".onnx"), *words)
        keys = ("board", "input_shape", "macs", "fps", "float", "fixed", "fixed_interval")
        scores = {key: report.get(key) for key in (*keys, "bundled", "samples")}
        mismatches = cnnc.simulate(report["folder"], source).mismatches
        return {"data": data.name, **scores, **times, "mismatches": mismatches}

    for name, board in (("mnist_test", "icebreaker"), ("cifar10_test", "colorlight-i9")):
        with np.load(corpus / "data" / f"{name}.npz") as data:
            images, labels = data["images"], data["labels"]
        for index, label in enumerate(labels):
            (folder := scratch / name / str(label)).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / f"{index:05}.png"), np.atleast_3d(images[index])[..., ::-1])
        yield row(scratch / name, folder, "--board", board, "--fps", 30)

    # The model-labelled regions help training, and are left out of the score.
    coco = json.loads((corpus / "data/inria/annotations.json").read_bytes())
    tests = {image["id"] for image in coco["images"] if image["split"] == "test"}
    boxes = [x for x in coco["annotations"] if not (x.get("auto") and x["image_id"] in tests)]
    (inria := scratch / "inria").mkdir()
    (inria / "images").symlink_to((corpus / "data/inria/images").resolve())
    (inria / "annotations.json").write_text(json.dumps(coco | {"annotations": boxes}))
    yield row(inria, inria / "images", "--board", "icebreaker", "--fps", 10)
