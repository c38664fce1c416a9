"""Reads an ONNX file, and runs it once to learn every tensor's shape and every constant."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from cnnc.hw.errors import BadInput

MAX_INPUT_ELEMENTS = 1 << 24


def read_model(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.node or not model.opset_import:
        raise BadInput(f"{path} is not an ONNX model, or is cut short")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise BadInput(
            f"cannot read the weights file of {path}; keep it beside the model: {error}"
        ) from None
    return model


def start_session(model: bytes, *, optimise: bool = True) -> onnxruntime.InferenceSession:
    onnxruntime.set_default_logger_severity(4)  # failures arrive as exceptions
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def node_inputs(node: onnx.NodeProto) -> Iterator[str]:
    """Every name that a node reads, those inside the branches of an If or a Loop included."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from node_inputs(inner)


def any_size(model: onnx.ModelProto, input: str, outputs: Sequence[str]) -> bytes:
    """The model with those outputs, and without the shapes that its exporter noted."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.value_info[:], copy.graph.output[:]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    next(v for v in copy.graph.input if v.name == input).type.tensor_type.ClearField("shape")
    return copy.SerializeToString()


@dataclass(frozen=True)
class Trace:
    """A model with the value of each tensor for one made-up sample."""

    model: onnx.ModelProto
    input: str
    values: dict[str, np.ndarray]


def trace(model: onnx.ModelProto, input_shape: Sequence[int] | None) -> Trace:
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1:
        found = ", ".join(repr(value.name) for value in inputs)
        raise BadInput(f"the model must have one input, and has {len(inputs)}: {found}")
    (source,) = inputs
    shape = _input_shape(source, input_shape)
    dtype = helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type)
    sample = np.random.default_rng(0).random(shape).astype(dtype)

    names = [name for node in model.graph.node for name in node.output if name]
    try:
        session = start_session(any_size(model, source.name, names), optimise=False)
        results = session.run(names, {source.name: sample})
    except Exception as error:  # onnxruntime's errors share no other base
        size = "x".join(map(str, shape))
        raise BadInput(f"onnxruntime cannot run the model on a {size} input: {error}") from None
    values = weights | {source.name: sample} | dict(zip(names, results, strict=True))
    return Trace(model, source.name, values)


def _input_shape(source: onnx.ValueInfoProto, given: Sequence[int] | None) -> tuple[int, ...]:
    declared = [dim.dim_value for dim in source.type.tensor_type.shape.dim]
    if given is not None:
        shape = tuple(given)
        if declared and len(shape) != len(declared):
            raise BadInput(f"input {source.name!r} has {len(declared)} axes, not {len(shape)}")
    elif len(declared) < 2 or min(declared[1:]) <= 0:
        raise BadInput(
            f"input {source.name!r} has no fixed size; pass one, as in --input-shape 1x3x240x320"
        )
    else:
        shape = (max(declared[0], 1), *declared[1:])
    if len(shape) < 2 or shape[0] != 1:
        raise BadInput(
            f"input {source.name!r} has shape {shape}, but its first axis must be a batch of 1; "
            "pass --input-shape or export it so"
        )
    if not 0 < np.prod(shape, dtype=float) <= MAX_INPUT_ELEMENTS or min(shape) < 1:
        raise BadInput(f"an input has 1 to {MAX_INPUT_ELEMENTS:,} elements; {shape} does not")
    return shape
