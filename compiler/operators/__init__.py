"""How each ONNX operator becomes layers, or another view of maps that exist."""

from . import elementwise, layout, linear, pooling, resizing
from .node import OPERATORS

__all__ = ["OPERATORS", "elementwise", "layout", "linear", "pooling", "resizing"]
