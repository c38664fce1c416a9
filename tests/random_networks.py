"""A Hypothesis strategy for small ONNX graphs over the device's operators, in awkward shapes."""

import math
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
from hypothesis import assume
from hypothesis import strategies as st
from networks import Net, float_outputs
from onnx import helper, numpy_helper

from cnnc.compiler.onnx_file import replace_nodes
from cnnc.compiler.operators.elementwise import DELICATE, FUNCTIONS
from cnnc.compiler.submodels import upstream

CHANNELS = (3, 1, 2, 5, 8, 12, 16, 17, 24, 33)
SIDES = (7, 1, 2, 3, 4, 5, 9, 12, 15, 16, 17, 23, 32, 33, 41)
SAMPLES = 16
MOST_VALUES = 30_000
CONTRIB = {"domain": "com.microsoft"}


def with_unsigned_weights(model):
    """The same model. Without VNNI, onnxruntime's sums of uint8 times int8 overflow on x86."""
    model = deepcopy(model)
    for tensor in model.graph.initializer:
        if tensor.data_type == tensor.INT8:
            shifted = numpy_helper.to_array(tensor) + np.int16(128)
            tensor.CopyFrom(numpy_helper.from_array(shifted.astype(np.uint8), tensor.name))
    return model


@dataclass
class Case:
    model: onnx.ModelProto
    inputs: np.ndarray
    steps: dict
    """Of the tensors that the model itself quantises."""

    @cached_property
    def oracle(self):
        return with_unsigned_weights(self.model)

    def _repr_pretty_(self, printer, cycle):
        printer.text(repr(self))

    def __repr__(self):
        return "".join(
            map(str, (self.inputs.shape, *map(onnx.printer.to_text, self.model.graph.node)))
        )


class Grower:
    """Each step takes an NCHW tensor's name with its shape, and gives another's name."""

    def __init__(self, seed):
        self.random, self.steps = np.random.default_rng(seed), {}
        channels, *size = self.pick(CHANNELS[:7]), self.pick(SIDES), self.pick(SIDES)
        last = self.pick((False, False, True))
        self.net = Net(*((*size, channels) if last else (channels, *size)), opset=24)
        self.net.random = self.random
        shape = (SAMPLES, *self.net.shape[1:])
        self.inputs = self.random.uniform(-1, 2, shape) * self.pick((1, 1, 100, 0.01))
        self.inputs = self.inputs.astype(np.float32)
        self.tensors = {}
        self.keep(self.node("Transpose", "x", perm=[0, 3, 1, 2]) if last else "x")

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def node(self, op, *inputs, **attributes):
        return self.net.node(op, *inputs, **attributes)

    def model(self, *outputs):
        model = self.net.model(*outputs)
        replace_nodes(model.graph, upstream(model, outputs, self.names())[0])
        model.opset_import.append(helper.make_opsetid(CONTRIB["domain"], 1))
        return model

    def names(self):
        return {name for node in self.net.nodes for name in node.output}

    def values(self, x):
        if x == "x":
            return self.inputs
        return float_outputs(with_unsigned_weights(self.model(x)), self.inputs)[0]

    def keep(self, x):
        values = self.values(x)
        if values[0].size <= MOST_VALUES and abs(values).max() < 1e12:
            self.tensors[x] = values

    def weights(self, *shape, fan_in):
        """Channels come first. Half of the time they are extreme in some way."""
        values, random = self.net.normal(*shape, fan_in=fan_in), self.random
        by_channel = (-1, *[1] * (len(shape) - 1))
        match self.pick(("plain",) * 6 + ("scaled", "uneven", "spike", "sparse", "signs", "zero")):
            case "scaled":
                return values * self.pick((1e-5, 1e3))
            case "uneven":
                return values * 10 ** random.uniform(-8, 1, shape[0]).reshape(by_channel)
            case "spike":
                values.flat[random.integers(values.size)] = 100
            case "sparse":
                return values * (random.random(shape) < 0.1)
            case "signs":
                return np.sign(values + self.pick((0, 9, -9)))
            case "zero":
                values[:: self.pick((2, 2, 1))] = 0
        return values

    def bias(self, count):
        return self.net.normal(count) * self.pick((0.3, 0.3, 0.3, 0, 30))

    def window(self, size, largest, *, dilate):
        """A kernel that fits, and its attributes."""
        axes = []
        for length in size:
            kernel = self.pick((3, 1, 2, 3, *range(4, largest + 1)))
            stride, dilation = self.pick((1, 1, 2, 3)), self.pick((1, 1, 2, 3)) if dilate else 1
            before, after = self.pick(range(kernel)), self.pick(range(kernel))
            fits = length + before + after > (kernel - 1) * dilation
            axes.append((kernel, stride, dilation, before, after) if fits else (1, stride, 1, 0, 0))
        kernel, strides, dilations, before, after = zip(*axes, strict=True)
        attributes = {"kernel_shape": kernel, "strides": strides}
        if dilate and max(dilations) == 1 and (mode := self.pick(("", "", "UPPER", "LOWER"))):
            return kernel, attributes | {"auto_pad": f"SAME_{mode}"}
        return kernel, attributes | {"pads": before + after} | (
            {"dilations": dilations} if dilate else {}
        )

    def like(self, x, shape):
        """Another tensor of that shape, or one that broadcasts to it."""
        earlier = [name for name, values in self.tensors.items() if values.shape[1:] == shape]
        match self.pick(("branch", "earlier", "earlier", "by channel", "by pixel", "expanded")):
            case "branch":
                return self.same_size(x, shape, shape[0])
            case "earlier":
                return self.pick(earlier)
            case "by pixel":
                return self.node("Sigmoid", self.same_size(x, shape, 1))
            case kind:
                gate = self.node("Sigmoid", self.node("GlobalAveragePool", x))
                return self.node("Expand", gate, [1, *shape]) if kind == "expanded" else gate

    def same_size(self, x, shape, outputs):
        side = self.pick((1, 3))
        weights = self.weights(outputs, shape[0], side, side, fan_in=shape[0] * side**2)
        return self.node("Conv", x, weights, self.bias(outputs), pads=[side // 2] * 4)

    def conv(self, x, shape):
        kernel, attributes = self.window(shape[1:], self.pick((3, 5, 11)), dilate=True)
        group = self.pick([n for n in (1, 1, 2, 3, shape[0]) if shape[0] % n == 0])
        outputs = group * self.pick(CHANNELS if group < 3 else (1, 1, 2))
        inputs = shape[0] // group
        weights = self.weights(outputs, inputs, *kernel, fan_in=inputs * math.prod(kernel))
        y = self.node("Conv", x, weights, self.bias(outputs), group=group, **attributes)
        return self.pick((self.unchanged, self.clamp, self.clamp, self.function))(y, None)

    def one_dimensional(self, x, shape):
        length = shape[1] * shape[2]
        x = self.node("Squeeze", x, [2]) if shape[1] == 1 else self.node("Reshape", x, [1, 0, -1])
        y = self.pick((self.conv, self.pool))(x, (shape[0], length))
        return self.node("Unsqueeze", y, [2])

    def transposed_conv(self, x, shape):
        kernel, strides = ([self.pick(range(1, top)) for _ in range(2)] for top in (6, 4))
        group = self.pick([n for n in (1, 1, 2, shape[0]) if shape[0] % n == 0])
        outputs = self.pick(CHANNELS if group < 3 else (1, 2))
        attributes = {
            "strides": strides,
            "dilations": [self.pick((1, 1, 2)) for _ in kernel],
            "pads": [self.pick(range((side + 1) // 2)) for side in kernel * 2],
            "output_padding": [self.pick(range(stride)) for stride in strides],
        }
        weights = self.weights(shape[0], outputs, *kernel, fan_in=shape[0])
        bias = self.bias(outputs * group)
        return self.node("ConvTranspose", x, weights, bias, group=group, **attributes)

    def dense(self, x, shape):
        outputs, inputs = self.pick(CHANNELS), math.prod(shape)
        if inputs > 2000 or self.pick((False, True)):
            weights = self.weights(outputs, shape[0], fan_in=shape[0]).T
            y = self.node("MatMul", self.node("Transpose", x, perm=[0, 2, 3, 1]), weights)
            return self.node("Transpose", y, perm=[0, 3, 1, 2])
        flat = self.node("Dropout", self.node("Flatten", x))
        weights = self.weights(outputs, inputs, fan_in=inputs)
        y = self.node("Gemm", flat, weights, self.bias(outputs), transB=1, alpha=0.7, beta=1.5)
        return self.node("Reshape", y, [1, outputs, 1, 1])

    def pool(self, x, shape):
        _, attributes = self.window(shape[1:], 5, dilate=False)
        op = self.pick(("MaxPool", "MaxPool", "AveragePool"))
        counts = {"count_include_pad": self.pick((1, 0))} if op == "AveragePool" else {}
        return self.node(op, x, ceil_mode=self.pick((0, 0, 1)), **attributes, **counts)

    def global_pool(self, x, shape):
        op = self.pick(("GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax"))
        return self.node(op, x, *[[2, 3]] * op.startswith("Reduce"))

    def unchanged(self, x, shape):
        return self.pick((x, x, self.node("Cast", self.node("Identity", x), to=1)))

    def clamp(self, x, shape):
        bounds = self.pick((None, None, (0.0, 6.0), (-1.0, 0.5), (0.25, 2.0)))
        return self.node("Clip", x, *bounds) if bounds else self.node("Relu", x)

    def function(self, x, shape):
        return self.node(self.pick(("LeakyRelu", "Tanh", *FUNCTIONS)), x)

    def delicate_function(self, x, shape):
        op = self.pick(DELICATE)
        x = self.node("Mul", x, 3 / (float(abs(self.tensors[x]).max()) or 1))
        if op in ("Log", "Sqrt", "Reciprocal"):
            x = self.node("Add", x, self.pick((6.0, 3.1)))
        return self.node(op, x)

    def by_channel(self, x, shape):
        def constant():
            return self.net.normal(shape[0], 1, 1) + self.pick((3, 0))

        op = self.pick(("BatchNormalization", "PRelu", "Add", "Sub", "Mul", "Div"))
        if op != "BatchNormalization":
            return self.node(op, x, constant())
        *settings, variance = (constant().ravel() for _ in range(4))
        return self.node(op, x, *settings, variance**2)

    def combine(self, x, shape):
        op = self.pick(("Add", "Add", "Sub", "Mul", "Sum"))
        return self.node(op, x, *(self.like(x, shape) for _ in range(1 + (op == "Sum"))))

    def join(self, x, shape):
        earlier = [name for name, values in self.tensors.items() if values.shape[2:] == shape[1:]]
        parts = [x, self.same_size(x, shape, self.pick(CHANNELS)), self.pick(earlier)]
        return self.node(
            "Concat", *self.random.permutation(parts).tolist()[: self.pick((2, 3))], axis=1
        )

    def take(self, x, shape):
        first = self.pick(range(shape[0]))
        match self.pick(("Slice", "Gather", "Split" if first else "Slice", "crop", "shuffle")):
            case "Slice":
                return self.node("Slice", x, [first], [999], [1], [self.pick((1, 1, 2))])
            case "Gather":
                chosen = self.random.integers(shape[0], size=first + 1)
                return self.node("Gather", x, chosen, axis=1)
            case "Split":
                y = self.node("Split", x, [first, shape[0] - first], axis=1)
                self.net.nodes[-1].output.insert(self.pick((0, 1)), f"{y} other")
                return y
            case "crop":
                starts = [self.pick(range(min(side, 4))) for side in shape[1:]]
                steps = [self.pick((1, 2, 3)) for _ in starts]
                return self.node("Slice", x, starts, [999, 999], [2, 3], steps)
        groups = self.pick([n for n in (2, 3, 4, 1) if shape[0] % n == 0])
        x = self.node("Reshape", x, [1, groups, -1, *shape[1:]])
        return self.node("Reshape", self.node("Transpose", x, perm=[0, 2, 1, 3, 4]), [1, *shape])

    def pad(self, x, shape):
        mode = self.pick(("constant", "constant", "edge", "reflect"))
        top, left, bottom, right = (self.pick(range(min(side, 4))) for side in shape[1:] * 2)
        return self.node("Pad", x, [0, 0, top, left, 0, 0, bottom, right], mode=mode)

    def resize(self, x, shape):
        size = [
            self.pick((2 * side, 3 * side, side, side + 3, side // 2 + 1)) for side in shape[1:]
        ]
        attributes = {
            "mode": self.pick(("nearest", "linear", "nearest", "cubic")),
            "coordinate_transformation_mode": self.pick(
                ("half_pixel", "asymmetric", "align_corners")
            ),
        }
        return self.node("Resize", x, "", "", [1, shape[0], *size], **attributes)

    def blocks(self, x, shape):
        block = self.pick((2, 3))
        if self.pick((True, False)):
            x = self.node("Pad", x, [0] * 6 + [-side % block for side in shape[1:]])
            return self.node("SpaceToDepth", x, blocksize=block)
        x = self.same_size(x, shape, block**2 * self.pick((1, 2, 3)))
        return self.node("DepthToSpace", x, blocksize=block, mode=self.pick(("DCR", "CRD")))

    def grid(self, largest):
        return (largest or 1) / self.pick((127, 100, 200)), np.uint8(self.pick((128, 100, 0)))

    def quantised(self, x, shape):
        largest = float(abs(self.tensors[x]).max())
        before, after, channels = self.grid(largest), self.grid(largest), shape[0]
        if np.isin(self.tensors[x], self.inputs).all():
            before = largest / 127, np.uint8(128)  # an input that is mostly clipped is refused
        q = self.node("QuantizeLinear", x, *before)
        integers = self.random.integers(-127, 128, (channels, channels), dtype=np.int8)
        matrix = integers, 1 / (73 * channels**0.5), np.int8(0)
        kernels = integers[:, :, None, None], *matrix[1:]
        ops = ("Conv", "MatMul", "Add", "Mul", "Concat", "Sigmoid", "LeakyRelu", "AveragePool")
        others = ("QLinearGlobalAveragePool", "QGemm", "ConvInteger", "MatMulInteger", "MaxPool")
        op = self.pick(("as it is", "as it is", *(f"QLinear{op}" for op in ops), *others))
        own = (q, *before)
        if op in ("QLinearMatMul", "MatMulInteger", "QGemm"):
            rows = self.node(
                "Reshape", self.node("Transpose", q, perm=[0, 2, 3, 1]), [-1, channels]
            )
            own = (rows, *before)
        match op:
            case "as it is":
                y, after = q, before
            case "MaxPool":
                y, after = self.node(op, q, **self.window(shape[1:], 3, dilate=False)[1]), before
            case "ConvInteger" | "MatMulInteger":
                weights, _, zero = kernels if op[0] == "C" else matrix
                sums = self.node(op, own[0], weights, before[1], zero)
                y = self.node("Mul", self.node("Cast", sums, to=1), before[0] * matrix[1])
            case "QLinearConv" | "QLinearMatMul":
                y = self.node(op, *own, *(kernels if op == "QLinearConv" else matrix), *after)
            case "QGemm":
                y = self.node(op, *own, *matrix, np.zeros(channels, np.int32), *after, **CONTRIB)
            case "QLinearAdd" | "QLinearMul":
                after = self.grid(largest**2) if op == "QLinearMul" else after
                other = self.node("QuantizeLinear", self.same_size(x, shape, channels), *before)
                y = self.node(op, *own, other, *before, *after, **CONTRIB)
            case "QLinearConcat":
                y = self.node(op, *after, *own, *own, axis=1, **CONTRIB)
            case _:
                after = self.grid(1) if op == "QLinearSigmoid" else after
                window = {"kernel_shape": [min(side, 2) for side in shape[1:]]}
                y = self.node(
                    op, *own, *after, **CONTRIB, **window if op == "QLinearAveragePool" else {}
                )
        if "Integer" not in op:
            y = self.node("DequantizeLinear", y, *after)
            self.steps[y] = after[0]
        if own[0] != q:
            y = self.node("Reshape", y, [1, *shape[1:], channels])
            y = self.node("Transpose", y, perm=[0, 3, 1, 2])
        return y

    def case(self, steps):
        for step in steps:
            names = list(self.tensors)
            x = self.pick((names[-1], names[-1], names[-1], self.pick(names)))
            self.keep(getattr(self, step)(x, self.tensors[x].shape[1:]))
        _, *names = self.tensors
        assume(names and names[-1] != "x")
        outputs = dict.fromkeys((names[-1], *[self.pick(names)] * self.pick((0, 0, 1))))
        return Case(self.model(*outputs), self.inputs, self.steps)


STEPS = (
    *["conv"] * 4,
    *["pool", "combine", "join", "take", "function", "quantised"] * 2,
    *("one_dimensional", "transposed_conv", "dense", "global_pool", "clamp", "delicate_function"),
    *("by_channel", "pad", "resize", "blocks"),
)


@st.composite
def cases(draw):
    """Hypothesis chooses the steps. Their details come from a seed, which varies them more."""
    count = draw(st.integers(1, 12))
    steps = draw(st.lists(st.sampled_from(STEPS), min_size=count, max_size=count))
    return Grower([draw(st.integers(0, 1 << 30)), *map(STEPS.index, steps)]).case(steps)
