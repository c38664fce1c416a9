"""ONNX's own test cases for single nodes, as models with their expected outputs."""

import importlib
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node as onnx_cases

import cnnc
from cnnc.compiler.onnx_file import make_runnable, start_session
from cnnc.compiler.operators import OPERATORS

_ALL_DATA = ("Add", "Sub", "Sum", "Mul", "Concat")
TOLERANCE = 0.03
"""Of the expected values' range."""


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    feeds: dict[str, np.ndarray]
    expected: list[np.ndarray]

    def with_weights(self) -> "Case":
        """As a network has the node: with all but its data as initializers."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        kept = list(self.feeds)[: None if model.graph.node[0].op_type in _ALL_DATA else 1]
        weights = (numpy_helper.from_array(x, n) for n, x in self.feeds.items() if n not in kept)
        model.graph.initializer.extend(weights)
        return Case(self.name, model, {name: self.feeds[name] for name in kept}, self.expected)


def cases(ops: Iterable[str] = OPERATORS) -> Iterator[Case]:
    """Those on plain tensors. Importing a module of ONNX's is what makes its cases."""
    wanted = {op.lower() for op in ops}
    aliases = {"batchnorm": "batchnormalization"}
    for path in sorted(Path(onnx_cases.__file__).parent.glob("*.py")):
        if aliases.get(path.stem, path.stem).replace("_", "") in wanted:
            with warnings.catch_warnings(action="ignore"):
                importlib.import_module(f"{onnx_cases.__name__}.{path.stem}")
    for case in onnx_cases._NodeTestCases:
        (inputs, outputs), graph = case.data_sets[0], case.model.graph
        arrays = [
            numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x
            for x in (*inputs, *outputs)
        ]
        plain = all(
            isinstance(x, np.ndarray | np.generic) and x.dtype.isbuiltin == 1 for x in arrays
        )
        ours = len(graph.node) == 1 and graph.node[0].op_type.lower() in wanted
        if (
            plain
            and ours
            and "expanded" not in case.name
            and all(x.dtype != object for x in arrays)
        ):
            arrays = list(map(np.asarray, arrays))
            feeds = {value.name: x for value, x in zip(graph.input, arrays, strict=False)}
            yield Case(case.name, case.model, feeds, arrays[len(inputs) :])


def _close(got: list[np.ndarray], expected: list[np.ndarray], inputs: Iterable[Any]) -> bool:
    """An output that is all but constant is judged by the size of the inputs."""

    def size(x: np.ndarray) -> float:
        return float(np.ptp([0, *x[np.isfinite(x)].astype(float)]))

    least = min(map(size, inputs)) / 4
    return all(
        (x.shape, x.dtype) == (y.shape, y.dtype)
        and np.allclose(
            x.astype(float), y.astype(float), 0, TOLERANCE * max(size(y), least) + 1e-6, True
        )
        for x, y in zip(got, expected, strict=True)
    )


def outcome(case: Case, scratch: Path) -> str:
    """``device``, ``host``, ``refused`` or ``wrong``, or why onnxruntime is no better."""
    random, count = np.random.default_rng(0), 16

    def varied(x: np.ndarray, first: bool) -> np.ndarray:
        """The case's own values, and smaller ones."""
        if x.dtype.kind != "f" and not first:
            return np.stack([x] * count)
        gains = np.linspace(1, 0.3, count).reshape(-1, *[1] * x.ndim)
        dither = random.uniform(0.8, 1, (count, *x.shape))
        dither[0] = 1
        return (x * gains * dither).astype(x.dtype)

    calib = {name: varied(x, not index) for index, (name, x) in enumerate(case.feeds.items())}
    onnx.save(case.model, scratch / "node.onnx")
    try:
        model = cnnc.compile(scratch / "node.onnx", scratch / "node")
        if not model.report["calibrated"]:
            model = cnnc.compile(scratch / "node.onnx", scratch / "node", calib=calib)
        got = cnnc.Session(model).run(None, case.feeds)
    except cnnc.BadInput:
        result = "refused"
    else:
        if _close(got, case.expected, case.feeds.values()):
            return "device" if model.report["layers"] else "host"
        result = "wrong"
    try:
        own = start_session(model_for_onnxruntime(case.model)).run(None, case.feeds)
    except Exception:
        return "onnxruntime refuses it too" if result == "refused" else result
    return result if _close(own, case.expected, case.feeds.values()) else "onnxruntime differs too"


def model_for_onnxruntime(model: onnx.ModelProto) -> bytes:
    make_runnable(model)
    return model.SerializeToString()
