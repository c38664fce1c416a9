"""The corpus's models, each with what it needs to be told, and their labelled sets."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

Prepare = Callable[[np.ndarray], np.ndarray]

CLASSIFIERS: dict[str, tuple[str, str, Prepare]] = {
    "mlperf_resnet8": ("cifar10_test", "images", lambda x: x),
    "mlperf_vww96": ("vww96", "images", lambda x: x / 255),
    "mlperf_kws_dscnn": ("kws_mfcc", "features_int8", lambda x: (x[..., None] - 83) * 0.5847029),
    "mnist8_cntk": ("mnist_test", "images", lambda x: x[:, None] / 255),
    "lenet5_relu_pytorch": ("mnist_test", "images", lambda x: x[:, None] / 255),
    "lenet5_tanh_keras": (
        "mnist_test",
        "images",
        lambda x: np.pad(x, ((0, 0), (2, 2), (2, 2)))[..., None],
    ),
}

_SIGNED = {"mean": 127.5, "std": 127.5}
OTHERS: dict[str, dict[str, Any]] = {
    "mlperf_resnet8_int8": {},
    "mlperf_vww96_int8": {},
    "mlperf_kws_dscnn_int8": {},
    "det_mcunet_person": _SIGNED,
    "det_mcunet_person_int8": _SIGNED,
    "det_yolofastest_person160_gray": {"std": 255},
    "det_yolofastest_body320": {"std": 255},
    "det_fastestdet352": {"std": 255, "bgr": True},
    "det_nanodet_m320": {
        "mean": [103.53, 116.28, 123.675],
        "std": [57.375, 57.12, 58.395],
        "bgr": True,
    },
    "face_ultralight_slim320": {"mean": 127, "std": 128},
    "superres_espcn": {"std": 255},
}

_HEADS = Path(__file__).parents[1] / "examples/heads"
DETECTORS = {
    "det_mcunet_person": _HEADS / "mcunet_person.toml",
    "det_yolofastest_person160_gray": _HEADS / "yolofastest_person160.toml",
    "det_yolofastest_body320": _HEADS / "yolofastest_body320.toml",
}


def _cells(side: int) -> np.ndarray:
    """Column and row, in row-major order."""
    return np.indices((side, side)).reshape(2, -1)[::-1].T


def _fastestdet(outputs: Mapping[str, np.ndarray]) -> np.ndarray:
    (grid,) = outputs.values()
    cells = grid.reshape(85, -1).T
    centres, sizes = (_cells(22) + np.tanh(cells[:, 1:3])) * 16, 352 / (1 + np.exp(-cells[:, 3:5]))
    return np.column_stack([centres - sizes / 2, sizes, cells[:, 0] ** 0.6 * cells[:, 5] ** 0.4])


def _nanodet(outputs: Mapping[str, np.ndarray]) -> np.ndarray:
    """Its outputs' names mislead: three of classes come first, then three of boxes."""
    tensors, boxes = list(outputs.values()), []
    for stride, classes, logits in zip((8, 16, 32), tensors[:3], tensors[3:], strict=True):
        odds = np.exp(logits.reshape(-1, 4, 8))
        sides = odds @ np.arange(8) / odds.sum(axis=2) * stride
        corners = (_cells(320 // stride) + 0.5) * stride - sides[:, :2]
        boxes.append(np.column_stack([corners, sides[:, :2] + sides[:, 2:], classes[:, 0]]))
    return np.concatenate(boxes)


DECODERS = {"det_fastestdet352": _fastestdet, "det_nanodet_m320": _nanodet}
"""For the heads that a --decode file cannot describe."""


def float_classes(model: onnx.ModelProto, inputs: np.ndarray) -> np.ndarray:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    name = session.get_inputs()[0].name
    return np.array([session.run(None, {name: sample[None]})[0].argmax() for sample in inputs])


def inria_test_labels(corpus: Path, path: Path) -> Path:
    """Writes the test split's own boxes, without the model-labelled regions."""
    data = json.loads((corpus / "data/inria/annotations.json").read_bytes())
    images = [image for image in data["images"] if image["split"] == "test"]
    ids = {image["id"] for image in images}
    boxes = [box for box in data["annotations"] if box["image_id"] in ids and not box.get("auto")]
    path.write_text(json.dumps(data | {"images": images, "annotations": boxes}))
    return path


def labelled_set(corpus: Path, model: str) -> tuple[np.ndarray, np.ndarray]:
    name, key, prepare = CLASSIFIERS[model]
    with np.load(corpus / "data" / f"{name}.npz") as data:
        return prepare(data[key].astype(np.float32)).astype(np.float32), data["labels"]
