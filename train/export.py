"""A design and its weights as ONNX, with all that compiling needs in the metadata."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .designs import HEAD, MEAN, STD, STRIDE, Design, Weights
from .gate import OFFSETS, add_gate

DEFAULT_SCORE = 0.5


def to_onnx(design: Design, weights: Weights) -> onnx.ModelProto:
    """The batch stays free, and so do a detector's height and width."""
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def add(op: str, name: str, result: str, *inputs: str, **attributes: object) -> None:
        source = nodes[-1].output[0] if nodes else "image"
        nodes.append(helper.make_node(op, [source, *inputs], [result], name, **attributes))  # type: ignore[arg-type]

    for layer, values in zip((*design.layers, design.head), weights, strict=True):
        name, is_head = layer.name, layer == design.head
        names = f"{name}.weight", f"{name}.bias"
        constants += map(numpy_helper.from_array, values, names)
        if is_head and design.classes:
            add("GlobalAveragePool", "average", "average")
        window = {"kernel_shape": layer.kernel, "pads": layer.pads, "strides": [layer.stride] * 2}
        add("Conv", name, name if is_head else f"{name}.sum", *names, **window)
        if not is_head:
            add("Relu", f"{name}.relu", name)
        if layer.pooled:
            add("MaxPool", f"{name}.pool", f"{name}.pool", kernel_shape=(2, 2), strides=(2, 2))

    metadata = {"cnnc.mean": json.dumps([MEAN]), "cnnc.std": json.dumps([STD])}
    shapes: dict[str, list[str | int]]
    if design.classes:
        add("Flatten", "scores", "scores")
        shapes = {"image": ["N", *design.shape], "scores": ["N", len(design.classes)]}
        metadata["cnnc.classes"] = json.dumps(design.classes)
    else:
        shapes = {"image": ["N", 1, "H", "W"], "head": ["N", len(HEAD), "H/8", "W/8"]}
        head = {"stride": STRIDE, "channels": HEAD, "offsets": OFFSETS, "gated": True}
        decode = {"heads": [head], "score": DEFAULT_SCORE, "nms_iou": 0.45}
        metadata["cnnc.input_shape"] = "x".join(map(str, (1, *design.shape)))
        metadata["cnnc.decode"] = json.dumps(decode)
    image, result = (helper.make_tensor_value_info(x, TensorProto.FLOAT, shapes[x]) for x in shapes)
    kind = "classifier" if design.classes else "detector"
    model = helper.make_model(
        helper.make_graph(nodes, kind, [image], [result], constants),
        producer_name="cnnc",
        opset_imports=[helper.make_opsetid("", 13)],
        ir_version=7,
    )
    if not design.classes:
        add_gate(model.graph)
    helper.set_model_props(model, metadata)
    onnx.checker.check_model(model, full_check=True)
    return model


def detector_weights(design: Design, model: onnx.ModelProto) -> Weights:
    """The weights that `to_onnx` was given."""
    constants = {x.name: numpy_helper.to_array(x).copy() for x in model.graph.initializer}
    *body, (kernel, bias) = (
        (constants[f"{layer.name}.weight"], constants[f"{layer.name}.bias"])
        for layer in (*design.layers, design.head)
    )
    return [*body, (kernel[: len(HEAD)], bias[: len(HEAD)] + np.array(OFFSETS, np.float32))]
