"""Cuts smaller ONNX models out of the original."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .onnx_file import node_inputs, start_session


def upstream(
    model: onnx.ModelProto, outputs: Iterable[str], computed: Collection[str]
) -> tuple[list[onnx.NodeProto], list[str]]:
    """The nodes that make ``outputs`` from tensors not in ``computed``, and those tensors."""
    wanted = dict.fromkeys(outputs)
    nodes: list[onnx.NodeProto] = []
    for node in reversed(model.graph.node):
        if any(name in wanted and name in computed for name in node.output):
            nodes.append(node)
            wanted |= dict.fromkeys(node_inputs(node))
    made = {name for node in nodes for name in node.output}
    return nodes[::-1], [name for name in wanted if name not in made]


def downstream(model: onnx.ModelProto, names: Iterable[str]) -> set[str]:
    """``names`` and every tensor that depends on one."""
    reached = set(names)
    for node in model.graph.node:
        if reached.intersection(node_inputs(node)):
            reached.update(filter(None, node.output))
    return reached


def submodel(
    model: onnx.ModelProto,
    nodes: Iterable[onnx.NodeProto],
    fed: Mapping[str, np.dtype],
    constants: Mapping[str, np.ndarray],
    outputs: Iterable[str],
    shapes: Mapping[str, tuple[int, ...]] = {},
) -> bytes:
    types = {name: helper.np_dtype_to_tensor_dtype(dtype) for name, dtype in fed.items()}
    graph = helper.make_graph(
        list(nodes),
        "host",
        [helper.make_tensor_value_info(name, types[name], shapes.get(name)) for name in fed],
        [onnx.ValueInfoProto(name=name) for name in outputs if name],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    part = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    return part.SerializeToString()


def evaluator(
    model: onnx.ModelProto, node: onnx.NodeProto
) -> Callable[[list[Any]], list[np.ndarray]]:
    """Runs one node on any inputs, of any types that it takes."""
    alone = onnx.NodeProto()
    alone.CopyFrom(node)
    names = [f"input{index}" if name else "" for index, name in enumerate(node.input)]
    alone.input[:] = names
    alone.output[:] = [f"output{index}" if name else "" for index, name in enumerate(node.output)]

    @cache
    def session(*dtypes: np.dtype) -> Any:
        fed = dict(zip(filter(None, names), dtypes, strict=True))
        return start_session(submodel(model, [alone], fed, {}, alone.output))

    def evaluate(inputs: list[Any]) -> list[np.ndarray]:
        feeds = {name: value for name, value in zip(names, inputs, strict=True) if name}
        return session(*(value.dtype for value in feeds.values())).run(None, feeds)

    return evaluate
