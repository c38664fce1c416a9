"""Cuts ONNX models for the host out of the original."""

from collections.abc import Callable, Collection, Iterable
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .onnx_file import Trace, node_inputs, start_session


def upstream(
    trace: Trace, outputs: Iterable[str], computed: Collection[str]
) -> tuple[list[onnx.NodeProto], list[str]]:
    """The nodes that make ``outputs`` from tensors not in ``computed``, and those tensors."""
    wanted = dict.fromkeys(outputs)
    nodes: list[onnx.NodeProto] = []
    for node in reversed(trace.model.graph.node):
        if any(name in wanted and name in computed for name in node.output):
            nodes.append(node)
            wanted |= dict.fromkeys(name for name in node_inputs(node) if name in trace.values)
    made = {name for node in nodes for name in node.output}
    return nodes[::-1], [name for name in wanted if name not in made]


def submodel(
    trace: Trace,
    nodes: Iterable[onnx.NodeProto],
    fed: dict[str, np.dtype],
    constants: Iterable[str],
    outputs: Iterable[str],
) -> bytes:
    graph = helper.make_graph(
        list(nodes),
        "host",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
            for name, dtype in fed.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(trace.values[name], name) for name in constants],
    )
    model = helper.make_model(
        graph,
        opset_imports=trace.model.opset_import,
        functions=trace.model.functions,
        # Before version 4, every weight had to be listed as an input too.
        ir_version=max(trace.model.ir_version, 4),
    )
    return model.SerializeToString()


def evaluator(trace: Trace, node: onnx.NodeProto) -> Callable[[list[Any]], list[np.ndarray]]:
    """Runs one node on any inputs, of any types that it takes."""
    alone = onnx.NodeProto()
    alone.CopyFrom(node)
    names = [f"input{index}" if name else "" for index, name in enumerate(node.input)]
    alone.input[:] = names

    @cache
    def session(*dtypes: np.dtype) -> Any:
        fed = dict(zip(filter(None, names), dtypes, strict=True))
        return start_session(submodel(trace, [alone], fed, [], node.output))

    def evaluate(inputs: list[Any]) -> list[np.ndarray]:
        feeds = {name: value for name, value in zip(names, inputs, strict=True) if name}
        return session(*(value.dtype for value in feeds.values())).run(None, feeds)

    return evaluate
