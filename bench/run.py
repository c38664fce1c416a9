"""Measures the figures in docs/performance.md: ``python bench/run.py CORPUS [PART ...]``."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import boards
import design_bench
import numpy as np
import onnx
import zoo
from corpus import CLASSIFIERS, DETECTORS, OTHERS, float_classes, inria_test_labels, labelled_set
from host import host_frame, host_memory
from scaling import scaling
from timing import timed

import cnnc
from cnnc.hw.boards import BOARDS, DEFAULT_BOARD
from cnnc.running import run_source
from cnnc.runtime.pictures import VideoFile
from cnnc.sim.board import build_simulator

Rows = Iterator[dict[str, Any]]
PYRAMID = (1, 0.7, 0.5, 0.35, 0.25)


def classifiers(corpus: Path, scratch: Path) -> Rows:
    for name in CLASSIFIERS:
        path, (inputs, labels) = corpus / "models" / f"{name}.onnx", labelled_set(corpus, name)
        model = cnnc.compile(path, scratch / name, calib=inputs)
        (scores,) = cnnc.Session(model).run(None, {model.model.interface.input.name: inputs})
        fixed, original = scores.argmax(axis=1), float_classes(onnx.load(path), inputs)
        verdict = cnnc.simulate(model, inputs, frames=2)
        yield {
            "model": name,
            "cycles": verdict.cycles[0],
            "predicted": model.report["cycles"],
            "ms": verdict.cycles[0] / model.report["clock_mhz"] / 1e3,
            "array": model.report["array_use"],
            "mismatches": verdict.mismatches,
            "float": np.mean(original == labels),
            "fixed": np.mean(fixed == labels),
            "same": np.mean(fixed == original),
        }


def _compile_other(corpus: Path, scratch: Path, name: str) -> cnnc.CompiledModel:
    calib = None if name.endswith("int8") else corpus / "data/coco_mini/images"
    path = corpus / "models" / f"{name}.onnx"
    return cnnc.compile(
        path, scratch / name, calib=calib, decode=DETECTORS.get(name), **OTHERS[name]
    )


def other_models(corpus: Path, scratch: Path) -> Rows:
    for name in OTHERS:
        model = _compile_other(corpus, scratch, name)
        verdict, report = cnnc.simulate(model, frames=1), model.report
        yield {
            "model": name,
            "on device": report["device_macs"] / report["macs"],
            "cycles": verdict.cycles[0],
            "mismatches": verdict.mismatches,
            **{key: report[key] for key in ("array_use", "paged", "link_bytes", "fps")},
        }


def detector(corpus: Path, scratch: Path) -> Rows:
    import cv2

    model, video = cnnc.compile("pedestrian", scratch / "model"), corpus / "video"
    vtest, labels = video / "vtest.avi", video / "vtest_gt_1-400.txt"

    def dimmed() -> Iterator[np.ndarray]:
        capture = cv2.VideoCapture(str(vtest))
        while (frame := capture.read()[1]) is not None:
            yield (frame[..., ::-1] / 4 + 96).round().astype(np.uint8)

    def row(test: str, *arguments: Any, **options: Any) -> dict[str, Any]:
        score = cnnc.evaluate(model, *arguments, **options)
        return {"test": test, **{key: score[key] for key in ("float", "fixed", "fixed_interval")}}

    for skip in (True, False):
        yield row(f"vtest, skip={skip}", vtest, labels, skip=skip)
        yield row(f"vtest dimmed, skip={skip}", dimmed(), labels, skip=skip)
    inria = inria_test_labels(corpus, scratch / "inria.json")
    yield row("INRIA test", corpus / "data/inria/images", inria, scales=PYRAMID)
    empty = run_source(cnnc.Session(model), video / "highway_no_people.avi")
    yield {"test": "highway, frames with a box", "fixed": empty["person_frames"] / empty["frames"]}


def skipping(corpus: Path, scratch: Path) -> Rows:
    model = cnnc.compile("pedestrian", scratch / "model", link="uart")
    for clip in ("vtest.avi", "campus_overhead.mp4"):
        reports = []
        # A whole frame always takes the same cycles, so the reference can count those runs.
        for device, skip in (("ref", False), ("sim", True)):
            with cnnc.Session(model, device) as session:
                reports.append(run_source(session, corpus / "video" / clip, frames=400, skip=skip))
        cycles = [report["cycles"] / report["frames"] for report in reports]
        traffic = [(r["bytes_sent"] + r["bytes_received"]) / r["frames"] for r in reports]
        yield {
            "clip": clip,
            "cycles": cycles,
            "fewer cycles": cycles[0] / cycles[1],
            "bytes": traffic,
            "fewer bytes": traffic[0] / traffic[1],
            "board fps": [report["board_fps"] for report in reports],
        }


def upheavals(corpus: Path, scratch: Path) -> Rows:
    """What skipping costs when everything changes, as a multiple of not skipping."""
    model = cnnc.compile("pedestrian", scratch / "model", link="uart")
    street, campus = (
        list(islice(VideoFile(str(corpus / "video" / clip)), 12))
        for clip in ("vtest.avi", "campus_overhead.mp4")
    )
    clips = {
        "pan": [frame[:, 14 * i : 600 + 14 * i] for i, frame in enumerate(street)],
        "cuts": [frame for pair in zip(street, campus, strict=True) for frame in pair],
        "lights": [frame // (1 + 3 * (i % 2)) for i, frame in enumerate(street)],
    }
    for name, frames in clips.items():
        skipped, whole = (run_source(cnnc.Session(model), frames, skip=x) for x in (True, False))
        keys = ("cycles", "bytes_sent", "bytes_received")
        yield {"clip": name, **{key: skipped[key] / whole[key] for key in keys}}


def host(corpus: Path, scratch: Path) -> Rows:
    def row(task: str, *words: object) -> dict[str, Any]:
        return {"task": task, **timed(*words)[1]}

    yield row("--help", "--help")
    for name in reversed(list(CLASSIFIERS)[:3]):
        np.save(scratch / "x.npy", labelled_set(corpus, name)[0])
        words = (corpus / "models" / f"{name}.onnx", "-o", scratch / "model")
        yield row(f"compile {name}", *words)
        yield row(f"compile {name}, calibrated", *words, "--calib", scratch / "x.npy")
    for frames in (100, 1000):
        words = ("run", scratch / "model", "--source", scratch / "x.npy")
        yield row(f"run {frames} ResNet-8 frames on ref", *words, "--frames", frames)
    cnnc.simulate(scratch / "model", frames=1)  # builds the simulator if need be
    yield row("sim one ResNet-8 frame", "sim", scratch / "model", "--frames", 1)
    started = time.perf_counter()
    build_simulator(BOARDS[DEFAULT_BOARD].engine, scratch)
    yield {"task": "build that simulator", "seconds": time.perf_counter() - started}
    yield from host_frame(corpus, scratch)


PARTS: dict[str, Callable[[Path, Path], Rows]] = {
    part.__name__: part
    for part in (
        boards.bitstreams,
        boards.pins,
        boards.latencies,
        boards.detector_boards,
        boards.roofline,
        classifiers,
        detector,
        skipping,
        upheavals,
        host,
        host_memory,
        scaling,
        other_models,
        zoo.person_detectors,
        zoo.light_models,
        zoo.pytorch_models,
        zoo.resnet18,
        zoo.onnx_node_cases,
        design_bench.explore,
        design_bench.training,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    for name in arguments.parts or PARTS:
        print(f"# {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            for row in PARTS[name](arguments.corpus, Path(scratch)):
                rounded = json.loads(json.dumps(row), parse_float=lambda x: round(float(x), 4))
                print(json.dumps(rounded), flush=True)


if __name__ == "__main__":
    main()
