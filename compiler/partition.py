"""Takes a model's nodes in turn, and gives each to the device or to the host."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from .chains import Chain, extend
from .graph import FloatLayer
from .host import HostStep
from .maps import Map, Port, View, channels_first, channels_last
from .onnx_file import STANDARD, node_inputs
from .operators import OPERATORS
from .operators.elementwise import DELICATE, activate, grid, requantise
from .operators.layout import MOVES, REARRANGES, is_complete
from .operators.linear import WEIGHTED, count_macs, flat_map
from .operators.node import Data, Misarranged, Node, Unsupported
from .submodels import evaluator, submodel, upstream
from .tracing import Trace, fits_bytes

_WORTH_RETURNING = 0.005
"""After a node on the host, the device takes over again if this share of the MACs is to come."""

_KEEP_THEIR_GRID = (*MOVES, *REARRANGES, "MaxPool", "DepthToSpace", "Resize")
_SIZED_BY_VALUES = ("Resize", "Upsample", "Compress", "Unique", "Range", "If", "Loop")
_RANDOM = ("RandomNormal", "RandomUniform", "Bernoulli", "Multinomial")


class Partition:
    """The outcome for one guess at the inputs' layouts. ``on_host`` has reasons, by tensor."""

    def __init__(self, trace: Trace, inputs: Mapping[str, View], on_host: Mapping[str, str]):
        self.trace, self.inputs, self._on_host = trace, inputs, on_host
        self.data: dict[str, Data] = dict(inputs)
        self.layers: list[FloatLayer] = []
        self.steps: dict[HostStep, list[onnx.NodeProto]] = {}
        self.reasons = {name: "" for name in trace.inputs if name not in inputs}
        """Why each tensor on the host is there. Empty if only because of another."""
        self._unsettled = set(self.reasons)
        """What cannot cross to the device, as it may change shape or hangs on exact integers."""
        self.chains: dict[str, Chain] = {}
        self._quantised: dict[str, Data] = {}
        """What each tensor between a QuantizeLinear and its DequantizeLinear stands for."""
        self._grids: dict[str, Any] = {}
        self._map_grids: dict[Map, tuple[float, float]] = {}

        values, nodes = trace.values, trace.model.graph.node
        self._makers = {name: node for node in nodes for name in node.output}
        self._read = [name for node in nodes for name in node_inputs(node)]
        self._read += [output.name for output in trace.model.graph.output]
        self.macs = {
            node.output[0]: count_macs(node.op_type, *map(values.get, (*node.input[:2], name)))
            for node in nodes
            if node.op_type in WEIGHTED and (name := node.output[0]) in values
        }
        self._body = {node.output[0] for node in upstream(trace.model, self.macs, values)[0]}
        """The nodes that a convolution or a matrix product depends on, or that are one."""
        total = to_come = sum(self.macs.values())
        for node in nodes:
            macs = self.macs.get(node.output[0], 0)
            self._take(node, may_return=macs > 0 and to_come > _WORTH_RETURNING * total)
            to_come -= macs

    def port(self, name: str) -> Port:
        view = self.data[name]
        assert isinstance(view, View)
        return Port(name, self.trace.values[name].dtype.name, view)

    def host_part(
        self, outputs: list[str], *, exact_input: bool
    ) -> tuple[list[str], list[onnx.NodeProto], bytes]:
        """What the host must be fed to make ``outputs``, and the nodes and model that do so.

        With ``exact_input`` it reads only the inputs' own values and what layers have made.
        """
        rounded = {x.map for x in self.inputs.values()} | {step.output for step in self.steps}
        ready = {
            name
            for name, data in self.data.items()
            if isinstance(data, View) and not (exact_input and data.map in rounded)
        }
        ready.update(self.trace.inputs)
        model, values = self.trace.model, self.trace.values
        nodes, needed = upstream(model, outputs, {*self.data, *self.reasons} - ready)
        fed = {name: values[name].dtype for name in needed if name in ready}
        constants = {name: values[name] for name in needed if name not in ready}
        if not nodes and not constants:
            return list(fed), [], b""
        return list(fed), nodes, submodel(model, nodes, fed, constants, dict.fromkeys(outputs))

    def _take(self, node: onnx.NodeProto, *, may_return: bool) -> None:
        names, results = list(node_inputs(node)), list(filter(None, node.output))
        on_host = [name for name in names if name in self.reasons and name not in self.data]
        varying = [name for name in names if name in self.reasons or name in self.data]
        tensors = [self.trace.values.get(name) for name in results]
        reason = ""
        if self._unsettled.intersection(names):
            self._unsettled.update(results)
            reason = "its input hangs on integers or on a shape that varies" * may_return
        elif node.op_type.startswith(_RANDOM) or not all(type(x) is np.ndarray for x in tensors):
            self._unsettled.update(results)
            reason = "the engine has no such operator"
        elif not varying or node.op_type in ("Shape", "Size"):
            return  # a constant
        else:
            try:
                if self._place(node, names, on_host, may_return=may_return):
                    return
            except Unsupported as error:
                reason = str(error)
            sized = node.op_type in _SIZED_BY_VALUES and (
                node.op_type not in OPERATORS or varying != names[:1]
            )
            self._unsettled.update(
                name
                for name, tensor in zip(results, tensors, strict=True)
                if sized or not (fits_bytes(tensor) or np.asarray(tensor).dtype == bool)
            )
        self.reasons |= dict.fromkeys(results, reason)

    def _place(
        self, node: onnx.NodeProto, names: list[str], on_host: list[str], *, may_return: bool
    ) -> bool:
        """Whether the device now has the node's own result."""
        quantised = on_host[:1] == names[:1] and self._quantised.keys() >= set(on_host)
        if node.op_type == "QuantizeLinear" and not on_host:
            self._quantise(node)
        elif node.op_type == "DequantizeLinear" and quantised and on_host == names[:1]:
            if grid(self._node(node, {})) != self._grids[names[0]]:
                raise Unsupported("its scale is not the one that its input was quantised with")
            self.data[node.output[0]] = self._quantised[names[0]]
            return True
        elif node.op_type in _KEEP_THEIR_GRID and quantised:
            self._move_quantised(node, on_host)
        elif not on_host:
            try:
                self._lower(node, {})
            except Misarranged:
                if not may_return:
                    raise
                self._return_to_device(node)
            return True
        elif may_return:
            if on_host != names[:1]:
                raise Unsupported("only its first input may depend on the model's input")
            self._return_to_device(node)
            return True
        return False

    def _node(self, node: onnx.NodeProto, replaced: Mapping[str, Data]) -> Node:
        values, result = self.trace.values, node.output[0]
        return Node(
            op=node.op_type,
            name=node.name or result,
            inputs=[replaced.get(n, self.data.get(n, values.get(n))) for n in node.input],
            attributes={a.name: helper.get_attribute_value(a) for a in node.attribute},
            input_type=values[node.input[0]].dtype,
            result_name=result,
            result=values[result],
            evaluate=evaluator(self.trace.model, node),
        )

    def _lower(self, onnx_node: onnx.NodeProto, replaced: Mapping[str, Data]) -> None:
        node = self._node(onnx_node, replaced)
        if onnx_node.domain not in STANDARD:
            raise Unsupported("the engine has no such operator")
        if node.result_name in self._on_host:
            raise Unsupported(self._on_host[node.result_name])
        if not node.result.size:
            raise Unsupported("its result is empty")
        if node.result_name not in self._body and node.op not in (*MOVES, *REARRANGES):
            parts = (value for value in node.inputs if isinstance(value, Data))
            if self.macs and (node.op in DELICATE or not all(map(is_complete, parts))):
                raise Unsupported("it decodes the outputs, which the host does more precisely")
        chain = extend(self.chains, node, list(onnx_node.input))
        varying = sum(isinstance(value, Data) for value in node.inputs)
        if chain and (varying > 1 or node.op not in OPERATORS or chain[1].delicate):
            base, function = chain
            results: Data | list[Data] = activate(node, self.data[base], function)
        elif node.op in OPERATORS:
            results = OPERATORS[node.op].lower(node)
        else:
            raise Unsupported("the engine has no such operator")
        if chain:
            self.chains[node.result_name] = chain
        self._keep(onnx_node, node, results if isinstance(results, list) else [results])

    def _keep(self, onnx_node: onnx.NodeProto, node: Node, results: list[Data]) -> None:
        self.data |= dict(zip(onnx_node.output, results, strict=False))
        unmade = list(filter(None, onnx_node.output[len(results) :]))
        self.reasons |= dict.fromkeys(unmade, "its second output is used")
        self._unsettled.update(unmade)
        self._add_layers(node)
        # Later readers of the same tensor share the copy that put it in order.
        name, gathered = onnx_node.input[0], node.layers[:1]
        if gathered and gathered[0].kinds != (node.op,) and node.op in (*WEIGHTED[:2], "MaxPool"):
            map = node.layers[-1].sources[0]
            self.data[name] = View(map, channels_first(map).reshape(self.data[name].index.shape))

    def _add_layers(self, node: Node) -> None:
        """A copy, padded or pooled, has its values on the same grid as its source."""
        self.layers += node.layers
        for layer in node.layers:
            moves = layer.copies and len(layer.sources) == 1 and not layer.activation
            if layer.encoding:
                self._map_grids[layer.output] = layer.encoding.scale[0], layer.encoding.zero[0]
            elif moves and layer.sources[0] in self._map_grids:
                self._map_grids[layer.output] = self._map_grids[layer.sources[0]]

    def _quantise(self, onnx_node: onnx.NodeProto) -> None:
        node, name = self._node(onnx_node, {}), onnx_node.input[0]
        data, copy = node.data(), requantise(node)
        stated = node.layers[-1].encoding
        known = self._map_grids.get(data.map) if isinstance(data, View) else None
        if not (stated and known == (stated.scale[0], stated.zero[0])):
            self._add_layers(node)
            data = copy
        self._quantised[node.result_name], self._grids[node.result_name] = data, grid(node)
        if self._read.count(name) == 1 and name not in self.inputs:
            self.data[name] = data  # the host gets the very same integers from it

    def _move_quantised(self, onnx_node: onnx.NodeProto, names: list[str]) -> None:
        node = self._node(onnx_node, self._quantised)
        grids = {self._grids[name] for name in names}
        if len(grids) > 1 or self.data.keys() & set(onnx_node.input):
            raise Unsupported("its inputs have different scales")
        moved = OPERATORS[node.op].lower(node)
        self._add_layers(node)
        results = moved if isinstance(moved, list) else [moved]
        self._quantised |= zip(onnx_node.output, results, strict=False)
        self._grids |= dict.fromkeys(onnx_node.output, *grids)

    def _return_to_device(self, node: onnx.NodeProto) -> None:
        """Has the host make the node's input as a map of its own."""
        name = node.input[0]
        tensor = self.trace.values[name]
        if not fits_bytes(tensor):
            raise Unsupported("it works on integers")
        if not node.op_type.startswith("Conv"):
            map, order = flat_map(f"{name}/host", tensor.shape), channels_last
        elif tensor.ndim in (3, 4) and len(tensor) == 1:
            height, width = (1, *tensor.shape[2:])[-2:]
            map, order = Map(f"{name}/host", height, width, tensor.shape[1]), channels_first
        else:
            raise Unsupported("its input is not one 1-D or 2-D sample")
        view = View(map, order(map).reshape(tensor.shape))
        self._lower(node, {name: view})
        fed, nodes, model = self.host_part([name], exact_input=False)
        if name in self.data and name in self._makers:
            self.reasons[name] = "the host puts its result in order for the next layer"
            nodes = nodes or [self._makers[name]]
        result = Port(name, tensor.dtype.name, view)
        self.steps[HostStep(tuple(self.port(source) for source in fed), result, model)] = nodes
        self.data[name] = view
