"""The corpus's classifiers with their labelled sets, as each model wants them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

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


def labelled_set(corpus: Path, model: str) -> tuple[np.ndarray, np.ndarray]:
    name, key, prepare = CLASSIFIERS[model]
    with np.load(corpus / "data" / f"{name}.npz") as data:
        return prepare(data[key].astype(np.float32)).astype(np.float32), data["labels"]
