"""From an ONNX file to fixed-point weights and a schedule."""
