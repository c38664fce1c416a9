"""Reads an ONNX file, and puts it in a form that onnxruntime runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import onnx
import onnx.inliner
import onnxruntime
from google.protobuf.message import DecodeError
from onnx import external_data_helper
from onnxruntime.capi import _pybind_state

from cnnc.hw.errors import BadInput

STANDARD = ("", "ai.onnx")
"""The names of ONNX's own domain of operators."""

_OLDEST_OPSET = 7


def read_model(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        model = onnx.ModelProto()
    # A name that is not UTF-8 comes as bytes.
    names = [name for node in model.graph.node for name in (node.name, *node.output)]
    names += [value.name for value in model.graph.input]
    if not model.graph.node or not model.opset_import or bytes in map(type, names):
        raise BadInput(f"{path} is not an ONNX model, or is cut short")
    # What cannot be had stays external, and is reported with the model's other problems.
    for tensor in external_tensors(model):
        with suppress(OSError, ValueError, onnx.checker.ValidationError):
            external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
    return model


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    tensors = external_data_helper._get_all_tensors(model)
    return list(filter(external_data_helper.uses_external_data, tensors))


def start_session(model: bytes, *, optimise: bool = True) -> onnxruntime.InferenceSession:
    onnxruntime.set_default_logger_severity(4)  # failures arrive as exceptions
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Fused into integer kernels, quantised nodes overflow on x86 processors without VNNI.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Its fallback would only try the same again, and say so on stdout.
    return onnxruntime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )


def node_inputs(node: onnx.NodeProto) -> Iterator[str]:
    """Every name that a node reads, those inside the branches of an If or a Loop included."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        graph = attribute.g
        local = {value.name for value in (*graph.input, *graph.initializer)}
        local.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in node_inputs(inner)]
        yield from (name for name in (*read, *(y.name for y in graph.output)) if name not in local)


def label(node: onnx.NodeProto) -> str:
    return f"{node.op_type} {node.name or next(iter(node.output), '')!r}"


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def any_size(model: onnx.ModelProto) -> bytes:
    """The model without the shapes that its exporter noted."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.value_info[:]
    for value in (*fed_inputs(copy), *copy.graph.output):
        value.type.tensor_type.ClearField("shape")
    return copy.SerializeToString()


@cache
def known_operators() -> dict[tuple[str, str], list[int]]:
    """The versions of each domain's operators, as onnxruntime knows them."""
    versions = defaultdict(list)
    for schema in _pybind_state.get_all_operator_schema():
        versions[schema.domain, schema.name].append(schema.since_version)
    return dict(versions)


def _newest_opset(ops: set[str]) -> int:
    """onnxruntime may know of a version of an operator before it can run it."""
    versions = {op: known for (domain, op), known in known_operators().items() if not domain}
    ranges = defaultdict[str, list[int]](list)
    for kernel in _pybind_state.get_all_opkernel_def():
        if kernel.op_name in ops and not kernel.domain:
            ranges[kernel.op_name] += [version for version in kernel.version_range if version < 99]
    lacking = (new - 1 for op, run in ranges.items() for new in versions[op] if new > max(run))
    return min(lacking, default=max(map(max, versions.values())))


def make_runnable(model: onnx.ModelProto) -> None:
    """Inlines functions, sorts the nodes, and moves the opset into onnxruntime's range."""
    if model.functions:
        model.CopyFrom(onnx.inliner.inline_local_functions(model))
    _sort(model.graph)
    names = Counter(node.name for node in model.graph.node)
    for node in (node for node in model.graph.node if names[node.name] > 1):
        node.name = ""  # onnxruntime allows no name twice, so its result will name it
    newest = _newest_opset({node.op_type for node in model.graph.node})
    for opset in (opset for opset in model.opset_import if opset.domain in STANDARD):
        if opset.version < _OLDEST_OPSET:
            raise BadInput(
                f"the model has opset {opset.version}; export it with {_OLDEST_OPSET} or later"
            )
        # Newer opsets add types and options. A node that uses one is then refused by name.
        opset.version = min(opset.version, newest)
    # Before version 4, every weight had to be listed as an input too.
    model.ir_version = max(min(model.ir_version, 10), 4)


def replace_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    kept = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(kept.node)


def _sort(graph: onnx.GraphProto) -> None:
    nodes: Sequence[onnx.NodeProto] = graph.node
    makers = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {
        index: [makers[name] for name in node_inputs(node) if name in makers]
        for index, node in enumerate(nodes)
    }
    if all(earlier < index for index, before in needs.items() for earlier in before):
        return
    try:
        replace_nodes(graph, [nodes[index] for index in TopologicalSorter(needs).static_order()])
    except CycleError as error:
        names = ", ".join(label(nodes[index]) for index in error.args[1][1:])
        raise BadInput(f"the graph has a cycle through {names}; export the model again") from None
