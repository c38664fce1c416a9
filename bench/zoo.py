"""Well-known networks, against float and against onnxruntime's own int8."""

import logging
import resource
from collections import Counter
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path
from typing import Any

import node_cases
import numpy as np
import onnx
import onnx.backend.test
from corpus import DECODERS, DETECTORS, OTHERS
from onnx import numpy_helper, version_converter
from onnxruntime import quantization
from timing import timed

import cnnc
from cnnc.compiler.maps import Map
from cnnc.compiler.onnx_file import (
    any_size,
    fed_inputs,
    make_runnable,
    replace_nodes,
    start_session,
)
from cnnc.runtime.pictures import open_pictures
from cnnc.runtime.stretching import fit

Rows = Iterator[dict[str, Any]]
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
LIGHT = (
    *("squeezenet", "shufflenet", "inception_v1", "inception_v2", "densenet121", "resnet50"),
    *("bvlc_alexnet", "vgg19"),
)


def photos(corpus: Path, name: str, side: int, count: int) -> np.ndarray:
    """As an ImageNet model takes them."""
    pictures = open_pictures(str(corpus / "data" / name / "images")).spread(count)
    maps = np.array([fit(picture, Map("", side, side, 3), bgr=False) for picture in pictures])
    return ((maps - MEAN) / STD).transpose(0, 3, 1, 2).astype(np.float32)


def outputs(model: bytes | Path, inputs: np.ndarray) -> np.ndarray:
    session = start_session(model.read_bytes() if isinstance(model, Path) else model)
    name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {name: sample[None]})[0] for sample in inputs])


def snr_db(wanted: np.ndarray, got: np.ndarray) -> float:
    return float(10 * np.log10(np.square(wanted).sum() / np.square(got - wanted).sum()))


def onnxruntime_int8(path: Path, name: str, calib: np.ndarray) -> Path:
    """Its static quantiser, by channel, after the preparation that its manual asks for."""

    class Reader(quantization.CalibrationDataReader):
        samples = iter(calib)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({name: sample[None]} for sample in self.samples), None)

    result = path.with_name("int8.onnx")
    onnx.save(onnx.load(path), result)  # with its weights inside
    quantization.quant_pre_process(result, result, skip_symbolic_shape=True)
    quantization.quantize_static(
        result, result, Reader(), per_channel=True, activation_type=quantization.QuantType.QUInt8
    )
    return result


def compare(path: Path, calib: np.ndarray, tests: np.ndarray, scratch: Path) -> dict[str, Any]:
    model = cnnc.compile(path, scratch / "model", calib=calib)
    name, report = model.model.interface.input.name, model.report
    (got,) = cnnc.Session(model).run(None, {name: tests})
    del model
    wanted = outputs(any_size(onnx.load(path)), tests)
    return {
        "model": path.stem,
        "on device": report["device_macs"] / report["macs"],
        "host": dict(Counter(report["host_ops"])),
        "snr_db": snr_db(wanted, got),
        "onnxruntime": snr_db(wanted, outputs(onnxruntime_int8(path, name, calib), tests)),
    }


def with_random_weights(path: Path) -> onnx.ModelProto:
    """ONNX's light models fill their weights with one value, and end in a Softmax, which goes."""
    model, random = onnx.load(path), np.random.default_rng(0)
    graph = model.graph
    known = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    filled = {n.output[0]: known[n.input[0]] for n in graph.node if n.op_type == "ConstantOfShape"}
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    if nodes[-1].op_type == "Softmax":
        graph.output[0].name = nodes.pop().input[0]
    passed_on = {n.output[0]: n.input[0] for n in nodes if n.op_type in ("Unsqueeze", "Reshape")}
    roles = {passed_on.get(x, x): (n.op_type, i) for n in nodes for i, x in enumerate(n.input) if i}
    for name, shape in filled.items():
        values = random.standard_normal(shape, np.float32)
        if roles[name] in (("Conv", 1), ("Gemm", 1)):
            values *= np.sqrt(1.5 * shape[0] / values.size)
        elif roles[name] in (("BatchNormalization", 1), ("BatchNormalization", 4), ("Mul", 1)):
            values = np.exp(values / 8)
        else:
            values /= 10
        graph.initializer.append(numpy_helper.from_array(values, name))
    replace_nodes(graph, nodes)
    (image,) = fed_inputs(model)
    graph.input[0].CopyFrom(image)
    del graph.input[1:]
    make_runnable(model)
    return version_converter.convert_version(model, 13)  # for onnxruntime's weights by channel


def light_models(corpus: Path, scratch: Path) -> Rows:
    calib, tests = photos(corpus, "coco_mini", 224, 16), photos(corpus, "voc_mini", 224, 4)
    for name in LIGHT:
        path = scratch / f"{name}.onnx"
        original = Path(onnx.backend.test.__file__).parent / f"data/light/light_{name}.onnx"
        onnx.save(with_random_weights(original), path)
        yield compare(path, calib, tests, scratch)
        path.unlink()


def pytorch_models(corpus: Path, scratch: Path) -> Rows:
    import torch
    import torch_models

    calib, tests = photos(corpus, "coco_mini", 96, 32), photos(corpus, "voc_mini", 96, 8)
    for name in torch_models.NETWORKS:
        for exporter in ("script", "dynamo"):
            path = scratch / f"{name}_{exporter}.onnx"
            torch_models.export_random(name, torch.tensor(calib), path, dynamo=exporter == "dynamo")
            yield compare(path, calib, tests, scratch)


def resnet18(corpus: Path, scratch: Path) -> Rows:
    import torch_models

    torch_models.export_resnet18(scratch / "resnet18.onnx")
    yield score_resnet18(scratch / "resnet18.onnx", corpus, scratch)


def score_resnet18(path: Path, corpus: Path, scratch: Path) -> dict[str, Any]:
    """It is calibrated on other pictures than it is scored on."""
    words = [path, "-o", scratch / "model", "--calib", corpus / "data/voc_mini/images"]
    timed(*words, "--mean", *MEAN, "--std", *STD)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    inputs, session = photos(corpus, "coco_mini", 224, 1000), cnnc.Session(scratch / "model")
    (got,) = session.run(None, {session.compiled.model.interface.input.name: inputs})
    wanted = outputs(path, inputs)
    return {
        "compile CPU seconds": usage.ru_utime + usage.ru_stime,
        "compile GB": usage.ru_maxrss / 1e6,
        "images": len(inputs),
        "same top-1": np.mean(got.argmax(axis=1) == wanted.argmax(axis=1)),
        "snr_db": snr_db(wanted, got),
        "RTL": vars(cnnc.simulate(scratch / "model", inputs, frames=1)),
    }


def person_detectors(corpus: Path, scratch: Path) -> Rows:
    video, labels = corpus / "video/vtest.avi", corpus / "video/vtest_gt_1-400.txt"
    sets: dict[str, Any] = {x: corpus / "data" / x / "images" for x in ("coco_mini", "inria")}
    sets["vtest from frame 401"] = list(islice(open_pictures(str(video)), 400, None, 6))
    for name, (calibration, calib) in product((*DETECTORS, *DECODERS), sets.items()):
        options = {"calib": calib, "decode": DETECTORS.get(name), **OTHERS[name]}
        model = cnnc.compile(corpus / f"models/{name}.onnx", scratch / name, **options)
        score = cnnc.evaluate(model, video, labels, skip=False, decode=DECODERS.get(name))
        scores = {key: score[key] for key in ("float", "fixed")}
        yield {"model": name, "calibration": calibration, **scores}


def onnx_node_cases(corpus: Path, scratch: Path) -> Rows:
    logging.getLogger("cnnc").setLevel(logging.ERROR)
    yield dict(Counter(node_cases.outcome(x.with_weights(), scratch) for x in node_cases.cases()))
