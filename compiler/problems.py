"""Finds all that keeps a model from being compiled, each with its place and its remedy."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx

from cnnc.hw.errors import BadInput

from .onnx_file import STANDARD, fed_inputs, known_operators, label, node_inputs

MAX_INPUT_ELEMENTS = 1 << 24
MAX_TENSOR_ELEMENTS = 1 << 27
MAX_TOTAL_ELEMENTS = 1 << 29
_MOST_LISTED = 50
_WEIGHTS_USERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization", "PRelu")


def refuse(problems: Sequence[str]) -> None:
    if problems:
        more = [f"and {len(problems) - _MOST_LISTED} more"] * (len(problems) > _MOST_LISTED)
        raise BadInput("\n  ".join(["cannot compile the model", *problems[:_MOST_LISTED], *more]))


def input_problem(value: onnx.ValueInfoProto, shape: tuple[int, ...] | None) -> str | None:
    tensor, name = value.type.tensor_type, value.name
    if tensor.elem_type not in (*range(1, 8), *range(9, 14)):
        return (
            f"input {name!r} is not a tensor of plain numbers; "
            "export it as float32, float16 or integers"
        )
    if shape is None:
        return f"input {name!r} has no fixed size; pass one, as in --input-shape 1x3x240x320"
    if tensor.shape.dim and len(shape) != len(tensor.shape.dim):
        return f"input {name!r} has {len(tensor.shape.dim)} axes, not {len(shape)}"
    if math.prod(shape) > MAX_INPUT_ELEMENTS or min(shape, default=0) < 0:
        return (
            f"input {name!r} has shape {shape}, and may have up to {MAX_INPUT_ELEMENTS:,} "
            "elements; pass a smaller --input-shape"
        )
    return None


def node_problem(node: onnx.NodeProto, names: set[str], weights: Mapping[str, np.ndarray]) -> str:
    """What is wrong whatever the input. ``names`` are those of all tensors."""
    if (node.domain * (node.domain not in STANDARD), node.op_type) not in known_operators():
        return (
            f"neither the engine nor onnxruntime has {node.domain or 'ai.onnx'}.{node.op_type}; "
            "export it as standard ONNX operators, or cut the model before it"
        )
    if missing := [name for name in node_inputs(node) if name not in names]:
        return f"nothing makes its input {missing[0]!r}; export the model again"
    own = (weights[name] for name in node.input if name in weights)
    if node.op_type in _WEIGHTS_USERS and not all(np.isfinite(values).all() for values in own):
        return "its weights are NaN or infinite; export a checkpoint whose training did not diverge"
    return ""


def graph_problems(model: onnx.ModelProto, weights: Mapping[str, np.ndarray]) -> dict[str, str]:
    """By the name of the tensor that cannot be had."""
    graph = model.graph
    names = {*weights, *(value.name for value in fed_inputs(model))}
    names.update(name for node in graph.node for name in node.output)
    problems = {
        next(iter(node.output), ""): f"{label(node)}: {problem}"
        for node in graph.node
        if (problem := node_problem(node, names, weights))
    }
    unmade = [value.name for value in graph.output if value.name not in names]
    problems |= {name: f"nothing makes output {name!r}; export the model again" for name in unmade}
    if not graph.output or not fed_inputs(model):
        problems[""] = "it has no input or no output; export the model again"
    return problems


def size_problems(model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]]) -> Iterator[str]:
    sizes = {name: math.prod(max(size, 1) for size in shape) for name, shape in shapes.items()}
    remedy = "pass a smaller --input-shape, or narrow the model"
    for node in model.graph.node:
        size = max((sizes.get(name, 0) for name in node.output), default=0)
        if size > MAX_TENSOR_ELEMENTS:
            yield f"{label(node)}: it makes {size:,} values, over {MAX_TENSOR_ELEMENTS:,}; {remedy}"
        # Newer opsets allow it, and onnxruntime would give the result another shape.
        if node.op_type == "Gemm" and len(shapes.get(node.input[0]) or (0, 0)) != 2:
            yield f"{label(node)}: its input is not a matrix; export it with an older opset"
    if (total := sum(sizes.values())) > MAX_TOTAL_ELEMENTS:
        yield f"its tensors have {total:,} values in all, over {MAX_TOTAL_ELEMENTS:,}; {remedy}"


def failure(node: onnx.NodeProto, inputs: Sequence[np.ndarray], error: Exception) -> str:
    """For a node that onnxruntime could not run."""
    text = " ".join(str(error).split())
    text = re.sub(r"^.*(Status Message: |InferenceError\] |\.(cc|h):\d+ [^()]*\(.*?\) )", "", text)
    found = ", ".join(f"{x.dtype} {'x'.join(map(str, x.shape))}".strip() for x in inputs)
    remedy = (
        "export it in float32, or with another opset"
        if re.search("NOT_IMPLEMENTED|Type Error", text)
        else "check its attributes, and pass an --input-shape that the model was made for"
    )
    return f"{label(node)}: onnxruntime cannot run it on {found} ({text[:300]}); {remedy}"
