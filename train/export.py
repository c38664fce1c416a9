"""A trained detector as ONNX, with its scaling and its head in the metadata."""

import json

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from .gate import OFFSETS, add_gate
from .network import HEAD, MEAN, STD, STRIDE, Detector, Layer

DEFAULT_SCORE = 0.5
DEFAULT_SHAPE = "1x1x240x320"


@torch.no_grad()
def to_onnx(net: Detector) -> onnx.ModelProto:
    """Fold batch norm into the convolutions. Batch, height and width stay free."""
    nodes, constants = [], []

    def add_conv(layer: Layer, source: str, result: str, weight: Tensor, bias: Tensor) -> None:
        names = [f"{layer.name}.weight", f"{layer.name}.bias"]
        for name, value in zip(names, (weight, bias), strict=True):
            constants.append(numpy_helper.from_array(value.detach().cpu().numpy(), name))
        nodes.append(
            helper.make_node(
                "Conv",
                [source, *names],
                [result],
                layer.name,
                kernel_shape=layer.kernel,
                pads=layer.pads,
                strides=(layer.stride, layer.stride),
                dilations=layer.dilation,
            )
        )

    source = "image"
    for block in net.blocks:
        name, norm = block.layer.name, block.norm
        assert norm.running_mean is not None and norm.running_var is not None
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        weight = block.conv.weight * gain[:, None, None, None]
        add_conv(block.layer, source, f"{name}.sum", weight, norm.bias - gain * norm.running_mean)
        nodes.append(helper.make_node("Relu", [f"{name}.sum"], [name], f"{name}.relu"))
        source = name
    assert net.head.bias is not None
    add_conv(Layer("head", len(HEAD)), source, "head", net.head.weight, net.head.bias)

    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["N", 1, "H", "W"])
    head = helper.make_tensor_value_info("head", TensorProto.FLOAT, ["N", len(HEAD), "H/8", "W/8"])
    model = helper.make_model(
        helper.make_graph(nodes, "pedestrian", [image], [head], constants),
        producer_name="cnnc",
        opset_imports=[helper.make_opsetid("", 13)],
        ir_version=7,
    )
    add_gate(model.graph)
    decode = {
        "heads": [{"stride": STRIDE, "channels": HEAD, "offsets": OFFSETS, "gated": True}],
        "score": DEFAULT_SCORE,
        "nms_iou": 0.45,
    }
    metadata = {
        "cnnc.mean": json.dumps([MEAN]),
        "cnnc.std": json.dumps([STD]),
        "cnnc.input_shape": DEFAULT_SHAPE,
        "cnnc.decode": json.dumps(decode),
    }
    helper.set_model_props(model, metadata)
    onnx.checker.check_model(model, full_check=True)
    return model
