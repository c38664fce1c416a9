"""Takes a model's nodes in turn, and gives each to the device or to the host."""

from collections.abc import Mapping
from dataclasses import astuple

import numpy as np
import onnx
from onnx import helper

from .chains import Chain, extend
from .graph import FloatLayer
from .host import HostStep
from .maps import Encoding, Map, Port, View, channels_first, channels_last
from .onnx_file import Trace, node_inputs
from .operators import OPERATORS
from .operators.elementwise import activate, requantise
from .operators.layout import MOVES, REARRANGES, is_complete
from .operators.linear import WEIGHTED, count_macs
from .operators.node import Data, Misarranged, Node, Unsupported
from .submodels import evaluator, submodel, upstream

_WORTH_RETURNING = 0.005
"""After a node on the host, the device takes over again if this share of the MACs is to come."""


class Partition:
    """The outcome for one guess at the input's layout."""

    def __init__(self, trace: Trace, input: View) -> None:
        self.trace, self.input = trace, input
        self.data: dict[str, Data] = {trace.input: input}
        self.layers: list[FloatLayer] = []
        self.steps: list[HostStep] = []
        self.reasons: dict[str, str] = {}
        """Why each tensor on the host is there. Empty if only because of another."""
        self.host_nodes: dict[str, onnx.NodeProto] = {}
        self._chains: dict[str, Chain] = {}
        self._quantised: dict[str, Data] = {}
        """What each tensor between a QuantizeLinear and its DequantizeLinear stands for."""
        self._encodings: dict[Map, Encoding] = {}

        values, nodes = trace.values, trace.model.graph.node
        macs = [
            count_macs(node.op_type, *(values[name] for name in (*node.input[:2], node.output[0])))
            if node.op_type in WEIGHTED
            else 0
            for node in nodes
        ]
        weighted = [name for node in nodes if node.op_type in WEIGHTED for name in node.output]
        self._body = {node.output[0] for node in upstream(trace, weighted, values)[0]}
        """The nodes that a convolution or a matrix product depends on, or that are one."""
        self.macs = to_come = sum(macs)
        for node, its_macs in zip(nodes, macs, strict=True):
            self._take(node, may_return=its_macs > 0 and to_come > _WORTH_RETURNING * self.macs)
            to_come -= its_macs

    def port(self, name: str) -> Port:
        view = self.data[name]
        assert isinstance(view, View)
        return Port(name, self.trace.values[name].dtype.name, view)

    def host_part(self, outputs: list[str], *, exact_input: bool) -> tuple[list[str], bytes]:
        """What the host must be fed to make ``outputs``, and the model, if any, that does so.

        With ``exact_input`` it reads only the input's own values and what layers have made.
        """
        rounded = {self.input.map, *(step.output for step in self.steps)}
        ready = {
            name
            for name, data in self.data.items()
            if isinstance(data, View) and not (exact_input and data.map in rounded)
        }
        ready.add(self.trace.input)
        nodes, needed = upstream(self.trace, outputs, {*self.data, *self.reasons} - ready)
        self.host_nodes |= {node.output[0]: node for node in nodes}
        fed = {name: self.trace.values[name].dtype for name in needed if name in ready}
        constants = [name for name in needed if name not in ready]
        if not nodes and not constants:
            return list(fed), b""
        return list(fed), submodel(self.trace, nodes, fed, constants, outputs)

    def _take(self, node: onnx.NodeProto, *, may_return: bool) -> None:
        names = list(node_inputs(node))
        on_host = [name for name in names if name in self.reasons and name not in self.data]
        if not on_host and (not self.data.keys() & names or node.op_type in ("Shape", "Size")):
            return  # a constant
        reason = ""
        try:
            if node.op_type == "QuantizeLinear" and not on_host:
                self._quantised[node.output[0]] = self.data[node.input[0]]
            elif node.op_type in MOVES and on_host == names[:1] and names[0] in self._quantised:
                moved = OPERATORS[node.op_type].lower(self._node(node, self._quantised))
                assert not isinstance(moved, list)
                self._quantised[node.output[0]] = moved
            elif node.op_type == "DequantizeLinear" and node.input[0] in self._quantised:
                return self._requantise(node)
            elif not on_host:
                try:
                    return self._lower(node, {})
                except Misarranged:
                    if not may_return:
                        raise
                    return self._return_to_device(node)
            elif may_return and on_host == names[:1]:
                return self._return_to_device(node)
        except Unsupported as error:
            reason = str(error)
        self.reasons |= dict.fromkeys(filter(None, node.output), reason)

    def _node(self, node: onnx.NodeProto, replaced: Mapping[str, Data]) -> Node:
        values, result = self.trace.values, node.output[0]
        return Node(
            op=node.op_type,
            name=node.name or result,
            inputs=[replaced.get(n, self.data.get(n, values.get(n))) for n in node.input],
            attributes={a.name: helper.get_attribute_value(a) for a in node.attribute},
            result_name=result,
            result=values[result],
            evaluate=evaluator(self.trace, node),
        )

    def _lower(self, onnx_node: onnx.NodeProto, replaced: Mapping[str, Data]) -> None:
        node = self._node(onnx_node, replaced)
        if not _standard(onnx_node.domain):
            raise Unsupported("the engine has no such operator")
        if node.result_name not in self._body and node.op not in (*MOVES, *REARRANGES):
            parts = (value for value in node.inputs if isinstance(value, Data))
            if node.op == "Exp" or not all(map(is_complete, parts)):
                raise Unsupported("it decodes the outputs, which the host does more precisely")
        chain = extend(self._chains, node, list(onnx_node.input))
        varying = sum(isinstance(value, Data) for value in node.inputs)
        if chain and (varying > 1 or node.op not in OPERATORS):
            base, function = chain
            results: Data | list[Data] = activate(node, self.data[base], function)
        elif node.op in OPERATORS:
            results = OPERATORS[node.op].lower(node)
        else:
            raise Unsupported("the engine has no such operator")
        if chain:
            self._chains[node.result_name] = chain
        self._keep(onnx_node, node, results if isinstance(results, list) else [results])

    def _keep(self, onnx_node: onnx.NodeProto, node: Node, results: list[Data]) -> None:
        self.data |= dict(zip(onnx_node.output, results, strict=False))
        unmade = filter(None, onnx_node.output[len(results) :])
        self.reasons |= dict.fromkeys(unmade, "its second output is used")
        self.layers += node.layers
        self._encodings |= {x.output: x.encoding for x in node.layers if x.encoding}
        # Later readers of the same tensor share the copy that put it in order.
        name, gathered = onnx_node.input[0], node.layers[:1]
        if gathered and gathered[0].kinds != (node.op,) and node.op in (*WEIGHTED[:2], "MaxPool"):
            map = gathered[0].output
            self.data[name] = View(map, channels_first(map).reshape(self.data[name].index.shape))

    def _requantise(self, onnx_node: onnx.NodeProto) -> None:
        name = onnx_node.input[0]
        data = self._quantised[name]
        node = self._node(onnx_node, {name: data})
        copy = requantise(node)
        stated = node.layers[-1].encoding
        known = self._encodings.get(data.map) if isinstance(data, View) else None
        if stated and known and np.array_equal(astuple(stated), astuple(known)):
            self.data[node.result_name] = data
        else:
            self._keep(onnx_node, node, [copy])

    def _return_to_device(self, node: onnx.NodeProto) -> None:
        """Has the host make the node's input as a map of its own."""
        name = node.input[0]
        tensor = self.trace.values[name]
        if not node.op_type.startswith("Conv"):
            map = Map(f"{name}/host", 1, tensor[..., 0].size, tensor.shape[-1])
            order = channels_last
        elif tensor.ndim in (3, 4) and len(tensor) == 1:
            height, width = (1, *tensor.shape[2:])[-2:]
            map, order = Map(f"{name}/host", height, width, tensor.shape[1]), channels_first
        else:
            raise Unsupported("its input is not one 1-D or 2-D sample")
        view = View(map, order(map).reshape(tensor.shape))
        self._lower(node, {name: view})
        fed, model = self.host_part([name], exact_input=False)
        if not model:  # the device has the tensor, in another order
            model = submodel(self.trace, [], {name: tensor.dtype}, [], [name])
        result = Port(name, tensor.dtype.name, view)
        self.steps.append(HostStep(tuple(self.port(source) for source in fed), result, model))
        self.data[name] = view


def _standard(domain: str) -> bool:
    return domain in ("", "ai.onnx")
