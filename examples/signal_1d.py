"""A 1-D network that tells which of three tones is in a noisy signal from a sensor."""

import numpy as np
import onnx.parser
from onnx.numpy_helper import from_array
from sklearn.linear_model import LogisticRegression

import cnnc

random = np.random.default_rng(0)
tones, known = random.integers(3, size=600), 400
turns = np.array([0.05, 0.12, 0.3])[tones, None] * np.arange(256) + random.random((600, 1))
x = (np.sin(2 * np.pi * turns) + random.normal(size=turns.shape))[:, None].astype(np.float32)

# Sixteen band-pass filters give the level in each band, and a linear layer is fitted to those.
bands = np.cos(np.outer(np.linspace(0.1, 3, 16), np.arange(32))) * np.hanning(32) / 8
windows = np.lib.stride_tricks.sliding_window_view(x[:known, 0], 32, axis=1)[:, ::3]
linear = LogisticRegression().fit((windows @ bands.T).clip(0).mean(axis=1), tones[:known])

network = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 13]>
tones (float[1, 1, 256] signal) => (float[1, 3] scores) {
    filtered = Conv <strides = [3]> (signal, bands)
    rectified = Relu(filtered)
    levels = ReduceMean <axes = [2], keepdims = 0> (rectified)
    scores = Gemm <transB = 1> (levels, weights, bias)
}""")
constants = {"bands": bands[:, None], "weights": linear.coef_, "bias": linear.intercept_}
network.graph.initializer.extend(from_array(np.float32(v), name) for name, v in constants.items())
onnx.save(network, "tones.onnx")

model = cnnc.compile("tones.onnx", calib=x[:known], board="icebreaker")
(scores,) = cnnc.Session(model).run(None, {"signal": x[known:]})
accuracy = np.mean(scores.argmax(axis=1) == tones[known:])
print(f"{accuracy:.1%} right, at a predicted {model.report['fps']:,.0f} windows a second")
