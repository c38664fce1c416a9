"""How the time of each feature grows with ten times the work, in Python and on the command line."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from timing import timed

import cnnc

_SHAPE = (12, 20, 28)


def residual_chain(layers: int) -> onnx.ModelProto:
    """Blocks of a convolution and an Add, then one score for each channel."""
    random, nodes, weights, x = np.random.default_rng(0), [], [], "x"
    for index in range(layers // 2):
        kernel = random.normal(size=(_SHAPE[0], _SHAPE[0], 3, 3)).astype(np.float32) / 10 / layers
        weights.append(numpy_helper.from_array(kernel, f"w{index}"))
        nodes += [
            helper.make_node("Conv", [x, f"w{index}"], [f"c{index}"], pads=[1] * 4),
            helper.make_node("Relu", [f"c{index}"], [f"r{index}"]),
            helper.make_node("Add", [x, f"r{index}"], [x := f"a{index}"]),
        ]
    nodes.append(helper.make_node("GlobalAveragePool", [x], ["y"]))
    ends = (("x", (1, *_SHAPE)), ("y", None))
    x, y = ([helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s)] for n, s in ends)
    graph = helper.make_graph(nodes, "chain", x, y, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def scaling(corpus: Path, scratch: Path) -> Iterator[dict[str, Any]]:
    path, folder = scratch / "chain.onnx", scratch / "model"
    x, y = scratch / "x.npy", scratch / "y.npy"
    samples = np.random.default_rng(0).random((2000, *_SHAPE), np.float32)

    def row(task: str, python: Callable[[], object], *words: object) -> dict[str, Any]:
        started = time.perf_counter()
        python()
        seconds = time.perf_counter() - started
        return {"task": task, "Python": seconds, "command": timed(*words)[1]["seconds"]}

    onnx.save(residual_chain(2), path)
    cnnc.simulate(cnnc.compile(path, folder))  # imports all, and builds the simulator
    np.save(x, samples[:32])
    for layers in (400, 40):
        onnx.save(residual_chain(layers), path)
        words = (path, "-o", folder, "--calib", x)
        yield row(f"compile {layers} layers", lambda: cnnc.compile(path, folder, calib=x), *words)
        yield row(f"explore {layers} layers", lambda: cnnc.explore(path), "explore", path)
    for frames in (200, 2000):
        np.save(x, samples[:frames])
        np.save(y, np.arange(frames) % _SHAPE[0])
        words = ("run", folder, "--source", x)
        yield row(f"run {frames} frames", lambda: list(cnnc.Session(folder).stream(x)), *words)
        words = ("eval", folder, "--source", x, "--labels", y)
        yield row(f"eval {frames} frames", partial(cnnc.evaluate, folder, x, y), *words)
    for frames in (2, 20):
        simulate = partial(cnnc.simulate, folder, frames=frames)
        yield row(f"sim {frames} frames", simulate, "sim", folder, "--frames", frames)
