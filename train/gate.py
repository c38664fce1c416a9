"""Makes the head exactly zero wherever nobody is, so that those cells cost nothing on the link."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .designs import HEAD

OFFSETS = (-2.0, -1.5, -1.5, -0.5, 0.0)
"""Each of the head's values is stored less this, and never below zero. The score's is the gate."""

_STEP = 1 / 48
"""The output is stated to be bytes of this step, which halves what returns."""

_SHUTTING = 8
"""A box value falls this much for each unit that the score is below the gate."""


def add_gate(graph: onnx.GraphProto) -> None:
    """The last convolution also gives how far the score falls short, and another takes it off."""
    head, count = graph.node[-1], len(HEAD)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    weight, bias = (numpy_helper.to_array(constants[name]) for name in head.input[1:])
    bias = bias - np.array(OFFSETS, np.float32)
    for name, values in zip(head.input[1:], (weight, bias), strict=True):
        extended = np.concatenate([values, -values[:1]])
        constants[name].CopyFrom(numpy_helper.from_array(extended, name))

    mix = np.eye(count, count + 1, dtype=np.float32)
    mix[1:, count] = -_SHUTTING
    for name, values in (("gate.weight", mix[:, :, None, None]), ("gate.step", np.float32(_STEP))):
        graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    result, head.output[0] = head.output[0], "head.sum"
    graph.node.extend(
        [
            helper.make_node("Relu", ["head.sum"], ["head.parts"], "head.relu"),
            helper.make_node("Conv", ["head.parts", "gate.weight"], ["gate.sum"], "gate"),
            helper.make_node("QuantizeLinear", ["gate.sum", "gate.step"], ["gate.bytes"]),
            helper.make_node("DequantizeLinear", ["gate.bytes", "gate.step"], [result]),
        ]
    )
