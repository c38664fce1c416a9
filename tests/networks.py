"""Small ONNX networks with random weights. Their heights, widths and channels all differ."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cnnc.compiler.onnx_file import start_session


class Net:
    """Builds a graph a node at a time. Each method takes a tensor's name and gives the result's."""

    def __init__(self, *shape, opset=13):
        self.shape, self.opset = (1, *shape), opset
        self.nodes, self.weights = [], []
        self.random = np.random.default_rng(0)

    def node(self, op, *inputs, **attributes):
        name = f"{op.lower()}{len(self.nodes)}"
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def _constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *shape, fan_in=1):
        return self.random.normal(size=shape) / np.sqrt(fan_in)

    def conv(self, x, inputs, outputs, kernel=(3, 3), group=1, then=None, **attributes):
        shape = (outputs, inputs // group, *kernel)
        weights = self.normal(*shape, fan_in=np.prod(shape[1:]))
        y = self.node("Conv", x, weights, self.normal(outputs) / 4, group=group, **attributes)
        return self.node(then, y) if then else y

    def dense(self, x, inputs, outputs):
        weights = self.normal(outputs, inputs, fan_in=inputs)
        return self.node("Gemm", x, weights, self.normal(outputs), transB=1)

    def model(self, *outputs):
        graph = helper.make_graph(
            self.nodes,
            "net",
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.shape)],
            [helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, None) for y in outputs],
            self.weights,
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)


SAME = {"pads": [1, 1, 1, 1]}


def lenet():
    n = Net(1, 18, 22)
    x = n.node("AveragePool", n.conv("x", 1, 6, (5, 5), then="Tanh"), **_pool(2))
    x = n.node("Relu", n.node("MaxPool", n.conv(x, 6, 19, (2, 4)), **_pool(2)))
    x = n.node("Tanh", n.dense(n.node("Flatten", x), 19 * 3 * 3, 21))
    return n.model(n.node("Softmax", n.dense(x, 21, 7)))


def residual():
    n = Net(3, 22, 27)
    a = n.conv("x", 3, 20, then="Relu", **SAME)
    b = n.node(
        "Relu", n.node("Add", a, n.conv(n.conv(a, 20, 9, then="Relu", **SAME), 9, 20, **SAME))
    )
    main = n.conv(b, 20, 33, strides=[2, 2], **SAME)
    return n.model(n.node("Add", main, n.conv(b, 20, 33, (1, 1), strides=[2, 2])))


def mobile():
    n = Net(23, 30, 3)
    x = n.node("Transpose", "x", perm=[0, 3, 1, 2])
    x = n.conv(x, 3, 8, strides=[2, 2], auto_pad="SAME_UPPER", then="Relu")
    for inputs, outputs, stride in ((8, 40, 1), (40, 32, 2)):
        x = n.conv(x, inputs, inputs, group=inputs, strides=[stride] * 2, auto_pad="SAME_LOWER")
        x = n.node("BatchNormalization", x, *(n.random.uniform(0.5, 1.5, inputs) for _ in range(4)))
        x = n.conv(n.node("Clip", x, 0.0, 6.0), inputs, outputs, (1, 1), then="Relu")
    x = n.node("Reshape", n.node("GlobalAveragePool", x), [-1, 32])
    return n.model(n.node("Add", n.node("MatMul", x, n.normal(32, 5)), n.normal(5)))


def strided():
    n = Net(1, 61, 83)
    x = n.conv("x", 1, 4, (5, 3), strides=[2, 1], pads=[2, 0, 1, 2], then="Relu")
    x = n.conv(x, 4, 17, (3, 4), strides=[1, 3], pads=[0, 1, 2, 1], then="Relu")
    return n.model(n.conv(x, 17, 3, (3, 2), strides=[2, 1], dilations=[2, 3]))


def grouped():
    n = Net(6, 9, 13)
    x = n.conv("x", 6, 12, group=6, then="LeakyRelu", **SAME)
    x = n.conv(n.conv(x, 12, 48, (1, 1), then="Sigmoid"), 48, 72, group=3, then="Relu")
    return n.model(n.conv(x, 72, 72, (2, 3), group=72))


def pools():
    n = Net(5, 33, 41)
    x = n.node("MaxPool", n.conv("x", 5, 18), **_pool(3, 2), **SAME, ceil_mode=1)
    mean = n.node("AveragePool", x, **_pool(3, 2), **SAME, count_include_pad=1)
    corner = n.node("MaxPool", n.node("Pad", x, [0, 0, 0, 2, 0, 0, 1, 0]), **_pool(2))
    spatial = n.node("ReduceMean", x, axes=[2, 3], keepdims=0)
    return n.model(mean, corner, n.node("GlobalMaxPool", x), spatial)


def channels_last():
    """As Keras exports it: padding and flattening happen with the channels last."""
    n = Net(11, 14, 2)
    x = n.node("Pad", n.node("Mul", "x", [2.0, -0.5]), [0, 1, 0, 0, 0, 2, 1, 0])
    x = n.conv(n.node("Transpose", x, perm=[0, 3, 1, 2]), 2, 5, strides=[2, 2], then="Relu")
    x = n.node("MatMul", n.node("Transpose", x, perm=[0, 2, 3, 1]), n.normal(5, 3))
    return n.model(n.dense(n.node("Reshape", x, [1, -1]), 6 * 7 * 3, 4))


def signal():
    n = Net(2, 90)
    x = n.conv("x", 2, 7, (9,), pads=[4, 4], then="Relu")
    x = n.node("MaxPool", x, kernel_shape=[3], strides=[3])
    return n.model(n.node("Sub", n.conv(x, 7, 7, (3,), pads=[1, 1]), x))


def perceptron():
    n = Net(75)
    x = n.node("Clip", n.dense("x", 75, 37), -0.5, 1.0)
    return n.model(x, n.dense(x, 37, 1))


def host_tail():
    n = Net(3, 7, 10)
    x = n.conv("x", 3, 3, **SAME)
    size = n.node("Div", n.node("Slice", x, [1], [2], [1]), 3.0)
    return n.model(n.node("Mul", n.node("Tan", n.node("Tanh", x)), n.node("Relu", "x")), x, size)


def shuffled():
    """A ShuffleNet block, then a DenseNet join of maps with different zero points."""
    n = Net(3, 10, 13)
    x = n.conv("x", 3, 12, then="Relu", **SAME)
    kept, worked = (n.node("Slice", x, [start], [start + 6], [1]) for start in (0, 6))
    x = n.node("Concat", kept, n.conv(worked, 6, 6, then="Relu", **SAME), axis=1)
    x = n.node("Transpose", n.node("Reshape", x, [1, 2, 6, 10, 13]), perm=[0, 2, 1, 3, 4])
    x = n.node("Reshape", x, [1, 12, 10, 13])
    x = n.node("Concat", x, n.conv(x, 12, 21, **SAME), "x", axis=1)
    return n.model(n.conv(n.node("Gather", x, np.arange(35, 2, -1), axis=1), 33, 5, **SAME))


def upsampling():
    n = Net(2, 12, 18)
    skip = n.conv("x", 2, 6, then="Relu", **SAME)
    x = n.conv(skip, 6, 18, strides=[2, 3], then="Relu", **SAME)
    wide = n.node("Resize", x, np.zeros(0), [1.0, 1, 2, 3], mode="nearest")
    x = n.node(
        "ConvTranspose",
        x,
        n.normal(18, 2, 3, 4, fan_in=18),
        n.normal(4),
        group=2,
        strides=[2, 3],
        pads=[1, 0, 0, 1],
    )
    x = n.conv(n.node("Concat", x, skip, wide, axis=1), 28, 8, **SAME)
    gaps = n.node("ConvTranspose", x, n.normal(8, 3, 1, 2), strides=[3, 2], dilations=[1, 3])
    return n.model(n.node("DepthToSpace", x, blocksize=2, mode="CRD"), gaps)


def gated():
    """SiLU and hard-swish spelled out, and PReLU."""
    n = Net(3, 9, 12)
    x = n.conv("x", 3, 7)
    x = n.conv(n.node("Mul", x, n.node("Sigmoid", x)), 7, 18)
    gate = n.node("Clip", n.node("Add", x, 3.0), 0.0, 6.0)
    x = n.conv(n.node("Div", n.node("Mul", x, gate), 6.0), 18, 5)
    return n.model(n.node("PRelu", x, n.normal(5, 1, 1)))


def interrupted():
    """The host has work to do before, between and after the device's layers."""
    n = Net(3, 12, 15)
    x = n.conv(n.node("LRN", "x", size=3, alpha=0.5), 3, 8, then="Relu", **SAME)
    x = n.conv(n.node("InstanceNormalization", x, n.normal(8), n.normal(8)), 8, 9, **SAME)
    return n.model(n.conv(n.node("Slice", x, [10, 2], [0, 15], [2, 3], [-2, 1]), 9, 20))


def excited():
    """Gates by channel, by pixel and by row, and a product of two whole maps."""
    n = Net(3, 9, 70)
    x = n.conv("x", 3, 18, then="Relu", **SAME)
    gate = n.conv(n.conv(n.node("GlobalAveragePool", x), 18, 5, (1, 1), then="Relu"), 5, 18, (1, 1))
    x = n.node("Mul", n.node("Expand", n.node("Sigmoid", gate), [1, 18, 9, 70]), x)
    x = n.node("Mul", x, n.conv(x, 18, 1, then="Sigmoid", **SAME))
    x = n.node("Add", n.conv(x, 18, 18, (9, 1)), x)
    return n.model(n.node("Mul", n.conv(x, 18, 4), n.conv(x, 18, 4, then="Tanh")))


def resampled():
    """Weights that vary from pixel to pixel."""
    n = Net(2, 7, 10)

    def bilinear(x, size, mode):
        settings = {"mode": "linear", "coordinate_transformation_mode": mode}
        return n.node("Resize", x, "", "", [1, 6, *size], **settings)

    x = n.conv(n.node("Pad", "x", [0, 0, 1, 2, 0, 0, 1, 0], mode="reflect"), 2, 6, then="Relu")
    x = n.node("Add", bilinear(x, (14, 20), "half_pixel"), bilinear(x, (14, 20), "align_corners"))
    x = n.node("AveragePool", x, **_pool(3, 2), **SAME, ceil_mode=1)
    nearest = n.node("Resize", x, "", "", [1, 6, 5, 17])
    return n.model(n.conv(nearest, 6, 3), bilinear(x, (3, 7), "half_pixel"))


def cropped():
    """YOLOv5's first layer, and a U-Net's cropped join."""
    n = Net(3, 20, 26)
    corners = ((0, 0), (1, 0), (0, 1), (1, 1))
    x = n.node(
        "Concat", *(n.node("Slice", "x", at, [99, 99], [2, 3], [2, 2]) for at in corners), axis=1
    )
    skip = n.conv(x, 12, 7, (2, 3), then="Relu", dilations=[3, 2], pads=[2, 2, 1, 2])
    inner = n.node("Slice", skip, [1, 1], [-1, -2], [2, 3])
    x = n.node("Concat", inner, n.conv(skip, 7, 5, (3, 4)), axis=1)
    return n.model(n.conv(n.node("SpaceToDepth", x, blocksize=2), 48, 6, (1, 1)))


def too_big():
    """Neither its maps nor its weights fit the small engine."""
    n = Net(3, 58, 70)
    x = n.node("MaxPool", n.conv("x", 3, 24, then="Relu", **SAME), **_pool(3, 2), **SAME)
    x = n.conv(n.conv(x, 24, 80, (1, 1), then="Relu"), 80, 80, group=80, strides=[4, 4], **SAME)
    return n.model(n.conv(x, 80, 130, strides=[3, 3]), n.conv(x, 80, 160, (5, 5), group=2))


def _pool(kernel, stride=None):
    return {"kernel_shape": [kernel] * 2, "strides": [stride or kernel] * 2}


NETWORKS = {
    make.__name__: make
    for make in (
        lenet,
        residual,
        mobile,
        strided,
        grouped,
        pools,
        channels_last,
        signal,
        perceptron,
        host_tail,
        shuffled,
        upsampling,
        gated,
        interrupted,
        excited,
        resampled,
        cropped,
    )
}


def inputs_for(model, count, seed=0):
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    random = np.random.default_rng(seed)
    gains = random.uniform(0.5, 1, (count, *[1] * (len(shape) - 1)))
    return (gains * random.uniform(-1, 2, (count, *shape[1:]))).astype(np.float32)


def float_outputs(model, inputs):
    session = start_session(model.SerializeToString(), optimise=False)
    name = session.get_inputs()[0].name
    by_sample = [session.run(None, {name: sample[None]}) for sample in inputs]
    return [np.concatenate(tensors) for tensors in zip(*by_sample, strict=True)]


def snr_db(wanted, got):
    return 10 * np.log10(np.square(wanted).sum() / np.square(got - wanted).sum())
