"""Runs a model once, to learn every tensor's shape and every constant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .integer_forms import spell_out_integer_operators
from .onnx_file import external_tensors, fed_inputs, make_runnable, node_inputs, start_session
from .problems import failure, graph_problems, input_problem, refuse, size_problems
from .submodels import downstream, submodel

Tensors = dict[str, np.ndarray]

_LARGE = 4096
"""Weights with more elements are fed to onnxruntime, which then needs no copy of them."""


@dataclass(frozen=True)
class Trace:
    """A model with the value of each tensor for one made-up sample.

    Those that hang on a setting which comes as an input, such as a shape, may be missing.
    """

    model: onnx.ModelProto
    inputs: tuple[str, ...]
    values: dict[str, Any]
    batch: int = 1
    """The model's own, where it is traced with a batch of one instead."""


def fits_bytes(tensor: Any) -> bool:
    """Whether the device can hold it, exactly or rounded."""
    is_array = isinstance(tensor, np.ndarray) and tensor.size > 0
    return is_array and (tensor.dtype.kind == "f" or tensor.dtype in (np.int8, np.uint8))


def trace(model: onnx.ModelProto, input_shape: Sequence[int] | None) -> Trace:
    """Also rewrites ``model``, in ways that keep its meaning."""
    make_runnable(model)
    weights, damaged = _weights(model)
    if not damaged:
        spell_out_integer_operators(model, weights)
    inputs = fed_inputs(model)
    # In a network, a size of 0 is how some exporters leave it open.
    empty = not any(node.op_type in ("Conv", "Gemm", "MatMul") for node in model.graph.node)
    shapes = [_shape(x, input_shape, first=x is inputs[0], may_be_empty=empty) for x in inputs]
    unusable = [*damaged, *filter(None, map(input_problem, inputs, shapes))]
    broken = graph_problems(model, weights)
    if unusable:
        refuse([*unusable, *broken.values()])

    random = np.random.default_rng(0)
    feeds = {x.name: _made_up(x, shape, random) for x, shape in zip(inputs, shapes, strict=True)}
    values = _run(model, weights, feeds, broken)
    batch, single = _one_of_batch(model, weights, feeds, values) or (1, values)
    return Trace(model, tuple(feeds), single, batch)


def _weights(model: onnx.ModelProto) -> tuple[Tensors, list[str]]:
    external = external_tensors(model)
    files = {x.value for tensor in external for x in tensor.external_data if x.key == "location"}
    damaged = [
        f"weights file {name!r} is missing, cut short or elsewhere; keep it beside the model"
        for name in sorted(files or [""] * bool(external))
    ]
    weights = {}
    constants = [(tensor.name, tensor) for tensor in model.graph.initializer]
    for node in model.graph.node:
        if node.op_type == "Constant" and [a.name for a in node.attribute] == ["value"]:
            constants += [(name, node.attribute[0].t) for name in node.output]
    for name, tensor in constants:
        try:
            is_absent = tensor.data_location == tensor.EXTERNAL
            weights[name] = np.zeros(()) if is_absent else numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError):
            weights[name] = np.zeros(())
            damaged.append(f"weight {name!r} does not match its shape; export the model again")
    return weights, damaged


def _shape(
    value: onnx.ValueInfoProto, given: Sequence[int] | None, *, first: bool, may_be_empty: bool
) -> Any:
    """``given`` is for the first input, and any other that leaves its size open."""
    tensor = value.type.tensor_type
    sizes = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
    if may_be_empty and min(sizes, default=1) == 0:
        return tuple(sizes)
    is_open = not tensor.HasField("shape") or min(sizes[1:], default=1) < 1
    if given is not None and (first or is_open):
        return tuple(size if size > 0 else -1 for size in given)
    return None if is_open else (*(max(size, 1) for size in sizes[:1]), *sizes[1:])


def _made_up(value: onnx.ValueInfoProto, shape: Any, random: np.random.Generator) -> np.ndarray:
    dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    top = 100 if dtype in (np.int8, np.uint8) else 1
    return np.asarray(random.random(shape, np.float32) * top).astype(dtype)


def _run(
    model: onnx.ModelProto, weights: Tensors, feeds: Tensors, broken: Mapping[str, str]
) -> dict[str, Any]:
    unreachable = downstream(model, broken)
    nodes = [node for node in model.graph.node if not {*node.output} & {*unreachable, *weights}]
    names = [name for node in nodes for name in node.output if name]
    read = {name: weights[name] for node in nodes for name in node_inputs(node) if name in weights}
    fed = feeds | {name: x for name, x in read.items() if x.size > _LARGE and fits_bytes(x)}
    small = {name: values for name, values in read.items() if name not in fed}
    dtypes, shapes = ({n: getattr(x, key) for n, x in fed.items()} for key in ("dtype", "shape"))

    inferred = _inferred_shapes(submodel(model, nodes, dtypes, small, [], shapes))
    inferred |= {name: list(values.shape) for name, values in small.items()}
    problems = list(broken.values())
    if too_large := list(size_problems(model, inferred)):
        refuse(problems + too_large)
    for node in nodes:
        _spell_out_dilated_padding(node, inferred)
    values = weights | feeds
    try:
        session = start_session(submodel(model, nodes, dtypes, small, names), optimise=False)
        values |= dict(zip(names, session.run(names, fed), strict=True))
    except Exception:  # onnxruntime's errors share no other base
        problems += _run_each(model, nodes, values, feeds)
    refuse(problems)
    return values


def _inferred_shapes(model: bytes) -> dict[str, list[int]]:
    """Those that can be told without running it. Running it then names any node at fault."""
    try:
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    except onnx.shape_inference.InferenceError:
        return {}
    return {
        value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.value_info)
    }


def _spell_out_dilated_padding(node: onnx.NodeProto, shapes: Mapping[str, list[int]]) -> None:
    """onnxruntime refuses SAME padding on a dilated convolution, and gets it wrong on a pool."""
    if node.op_type not in ("Conv", "MaxPool", "AveragePool"):
        return
    given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    mode, size = given.get("auto_pad", b""), np.array(shapes.get(node.input[0], [])[2:], int)
    kernel = given.get("kernel_shape") or shapes.get(node.input[:2][-1], [])[2:]
    dilations, strides = given.get("dilations", [1]), given.get("strides", 1)
    if mode.startswith(b"SAME") and max(dilations) > 1 and len(size) == len(kernel) and size.all():
        extent = (np.array(kernel) - 1) * dilations + 1
        total = np.maximum(extent - 1 - (size - 1) % strides, 0)
        before = (total + (mode == b"SAME_LOWER")) // 2
        pads = helper.make_attribute("pads", [*before.tolist(), *(total - before).tolist()])
        next(a for a in node.attribute if a.name == "auto_pad").CopyFrom(pads)


def _run_each(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto], values: dict[str, Any], feeds: Tensors
) -> list[str]:
    """Adds to ``values`` a node at a time, and so finds every node that fails."""
    settings = [name for name in list(feeds)[1:] if feeds[name].ndim < 2]
    excused = downstream(model, settings + [name for name in feeds if not fits_bytes(feeds[name])])
    problems = []
    for node in nodes:
        if all(name in values for name in node_inputs(node)):
            fed, session = {name: values[name] for name in node_inputs(node)}, None
            try:
                dtypes = {name: tensor.dtype for name, tensor in fed.items()}
                session = start_session(submodel(model, [node], dtypes, {}, node.output))
                values |= dict(zip(filter(None, node.output), session.run(None, fed), strict=True))
            except Exception as error:
                # A made-up setting, such as a shape of zeros, is no fault of the model.
                if not (session and excused.intersection(node.output)):
                    problems.append(failure(node, list(map(np.asarray, fed.values())), error))
    return problems


def _one_of_batch(
    model: onnx.ModelProto, weights: Tensors, feeds: Tensors, values: dict[str, Any]
) -> tuple[int, dict[str, Any]] | None:
    """A fixed batch's size and the values for its last sample, if its samples are independent."""
    outputs: dict[str, Any] = {value.name: values.get(value.name) for value in model.graph.output}
    tensors = [*feeds.values(), *outputs.values()]
    firsts = {tensor.shape[:1] if fits_bytes(tensor) else () for tensor in tensors}
    if len(firsts) > 1 or firsts & {(), (1,)} or min(x.ndim for x in feeds.values()) < 2:
        return None
    ((batch,),) = firsts
    _free_the_batch(model, weights, values, batch)
    last = {name: tensor[-1:] for name, tensor in feeds.items()}
    try:
        single = _run(model, weights, last, {})
    except ValueError:
        return None

    def alone(name: str) -> bool:
        whole, part = values[name].astype(float), single.get(name)
        if part is None or part.shape != whole[-1:].shape or not np.ptp(whole, axis=0).any():
            return False
        return np.allclose(part, whole[-1:], rtol=0, atol=1e-3 * np.ptp(whole))

    return (batch, single) if all(map(alone, outputs)) else None


def _free_the_batch(
    model: onnx.ModelProto, weights: Tensors, values: dict[str, Any], batch: int
) -> None:
    """Exporters write the batch into each Reshape. A zero there keeps whatever it is."""
    varying = downstream(model, (value.name for value in fed_inputs(model)))
    for node in model.graph.node:
        if node.op_type == "Reshape" and node.input[1] not in varying:
            before, after = (values[name].shape for name in (node.input[0], node.output[0]))
            if before[:1] == after[:1] == (batch,) and values[node.input[1]][0]:
                name = node.input[1] = f"{node.output[0]}/any batch"
                weights[name] = values[name] = np.array([0, *after[1:]], np.int64)
                model.graph.initializer.append(numpy_helper.from_array(weights[name], name))
                del node.attribute[:]
