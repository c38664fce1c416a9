"""Filters learned without labels, by dictionary learning, as features for a linear classifier."""

import numpy as np
import onnx.parser
from onnx.numpy_helper import from_array
from sklearn.datasets import load_digits
from sklearn.decomposition import MiniBatchDictionaryLearning
from sklearn.linear_model import RidgeClassifier

import cnnc

digits, known = load_digits(), 1400
x = (digits.images[:, None] / 16).astype(np.float32)
patches = np.lib.stride_tricks.sliding_window_view(x[:200, 0], (4, 4), axis=(1, 2)).reshape(-1, 16)
learner = MiniBatchDictionaryLearning(16, alpha=0.5, max_iter=1, random_state=0)
atoms = learner.fit(patches - patches.mean(axis=1, keepdims=True)).components_

network = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 13]>
dictionary (float[1, 1, 8, 8] digit) => (float[1, 16, 3, 3] features) {
    matches = Conv <pads = [1, 1, 1, 1]> (digit, atoms)
    rectified = Relu(matches)
    features = MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (rectified)
}""")
network.graph.initializer.append(from_array(np.float32(atoms).reshape(16, 1, 4, 4), "atoms"))
onnx.save(network, "dictionary.onnx")

model = cnnc.compile("dictionary.onnx", calib=x[:known])
features = cnnc.Session(model).run(None, {"digit": x})[0].reshape(len(x), -1)
classifier = RidgeClassifier().fit(features[:known], digits.target[:known])
accuracy = classifier.score(features[known:], digits.target[known:])
print(f"{accuracy:.1%} right, from the engine's features")
