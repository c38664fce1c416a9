"""Random graphs with awkward shapes. Set CNNC_RANDOM_NETWORKS for a longer run."""

import os

import numpy as np
import pytest
from conftest import ENGINES
from networks import Net, float_outputs, inputs_for, snr_db
from test_rtl import assert_exact
from test_skipping import clip, follow

import cnnc

COUNT = int(os.environ.get("CNNC_RANDOM_NETWORKS", 24))
CHANNELS = (1, 2, 3, 5, 8, 12, 16, 17, 24, 33)


class Grower:
    """Each method adds a node or two to a tensor of a known shape, and gives the new pair."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.shape = (self.pick(CHANNELS[:6]), self.pick(range(1, 40)), self.pick(range(1, 50)))
        self.net = Net(*self.shape)

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def window(self, size, largest, dilate):
        """Kernels, strides, dilations and pads that fit, and the output's size."""
        axes = []
        for length in size:
            kernel, stride = self.pick(range(1, largest + 1)), self.pick((1, 1, 2, 3))
            dilation = self.pick((1, 1, 2)) if dilate else 1
            before, after = self.pick(range(kernel)), self.pick(range(kernel))
            spare = length + before + after - (kernel - 1) * dilation - 1
            fits = (kernel, stride, dilation, before, after, spare // stride + 1)
            axes.append(fits if spare >= 0 else (1, 1, 1, 0, 0, length))
        kernel, strides, dilations, before, after, size = zip(*axes, strict=True)
        spacing = {"dilations": dilations} if dilate else {}
        return kernel, {"strides": strides, "pads": before + after, **spacing}, size

    def conv(self, x, shape):
        kernel, attributes, size = self.window(shape[1:], 5, True)
        group = self.pick([n for n in (1, 1, 2, shape[0]) if shape[0] % n == 0])
        outputs = group * self.pick(CHANNELS if group < 3 else (1, 1, 2))
        then = self.pick((None, "Relu", "Relu", "Tanh", "LeakyRelu"))
        y = self.net.conv(x, shape[0], outputs, kernel, group, then, **attributes)
        return y, (outputs, *size)

    def pool(self, x, shape):
        kernel, attributes, size = self.window(shape[1:], 3, False)
        op = self.pick(("MaxPool", "MaxPool", "AveragePool"))
        counts = {"count_include_pad": self.pick((0, 1, 1))} if op == "AveragePool" else {}
        return self.net.node(op, x, kernel_shape=kernel, **attributes, **counts), (shape[0], *size)

    def residual(self, x, shape):
        branch = self.net.conv(x, shape[0], shape[0], pads=[1] * 4, then="Relu")
        return self.net.node(self.pick(("Add", "Sub")), branch, x), shape

    def join(self, x, shape):
        extra = self.pick(CHANNELS)
        y = self.net.node("Concat", self.net.conv(x, shape[0], extra, (1, 1)), x, axis=1)
        first = self.pick(range(extra))
        return self.net.node("Slice", y, [first], [99], [1]), (
            min(shape[0] + extra, 99) - first,
            *shape[1:],
        )

    def enlarge(self, x, shape):
        if shape[1] * shape[2] > 300:
            return x, shape
        strides, kernel = (self.random.integers(1, top, 2).tolist() for top in (4, 5))
        outputs = self.pick(CHANNELS)
        weights = self.net.normal(shape[0], outputs, *kernel, fan_in=shape[0])
        size = ((n - 1) * s + k for n, s, k in zip(shape[1:], strides, kernel, strict=True))
        return self.net.node("ConvTranspose", x, weights, strides=strides), (outputs, *size)

    def model(self):
        x, shape = self.conv("x", self.shape)
        steps = (self.conv, self.conv, self.pool, self.residual, self.join, self.enlarge)
        for _ in range(self.pick(range(5))):
            x, shape = self.pick(steps)(x, shape)
        if self.pick((0, 0, 1)) and np.prod(shape) < 1500:
            x = self.net.dense(self.net.node("Flatten", x), np.prod(shape), self.pick(CHANNELS))
        return self.net.model(x)


@pytest.mark.parametrize("seed", range(COUNT))
def test_the_reference_tracks_float_and_the_rtl_equals_it(seed, compiled, rtl):
    model = Grower(seed).model()
    result, inputs = compiled(model), inputs_for(model, 32)
    (got,) = cnnc.Session(result).run(None, {"x": inputs})
    (wanted,) = float_outputs(model, inputs)
    assert snr_db(wanted, got) > 25 if wanted.any() else not got.any()

    graph = result.model.quantised.graph
    driver = rtl(graph, ENGINES["ecpix5" if seed % 3 == 0 else "small"])
    assert_exact(graph, driver)
    if driver.schedule.skipping:
        follow(graph, rtl(graph, driver.schedule.config), clip(graph.input.shape))
