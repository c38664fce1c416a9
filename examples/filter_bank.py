"""Filters set by hand, with no training: two find edges, and one finds a cross."""

import numpy as np
import onnx.parser
from onnx.numpy_helper import from_array

import cnnc

edge = np.outer([1, 4, 6, 4, 1], [-1, -2, 0, 2, 1]) / 48
cross = np.zeros((5, 5))
cross[2] = cross[:, 2] = 1
template = (cross - cross.mean()) / 6  # with no mean, so that plain areas give nothing

network = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 13], metadata_props: ["cnnc.std": "[255]"]>
bank (float[1, 1, 48, 64] image) => (float[1, 3, 48, 64] responses) {
    responses = Conv <pads = [2, 2, 2, 2]> (image, filters)
}""")
filters = np.float32([edge, edge.T, template])[:, None]
network.graph.initializer.append(from_array(filters, "filters"))
onnx.save(network, "bank.onnx")

frames = np.random.default_rng(0).integers(40, size=(12, 48, 64), dtype=np.uint8)
frames[:, 30:, 40:] += 150
for step, frame in enumerate(frames):
    frame[10:15, 2 * step + 5 : 2 * step + 10] += np.uint8(200 * cross)

model = cnnc.compile("bank.onnx", calib=list(frames))
*_, last = cnnc.Session(model).stream(frames)
across, down, match = last.outputs["responses"][0]
row, column = np.unravel_index(match.argmax(), match.shape)
print(f"the cross is at row {row}, column {column}")
print(f"the block starts at row {down[:, 50].argmax()}, column {across[40].argmax()}")
