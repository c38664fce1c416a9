"""The networks that can be trained, from the most able to the smallest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

MEAN = 128.0
STD = 64.0
STRIDE = 8
HEAD = ("score", "dx", "dy", "log_w", "log_h")
OBJECT_SIDES = (19.0, 84.0)
"""A detector finds objects whose longer side is in this range, in the input's pixels."""

_CLASSIFIER_SIDES = (96, 64, 48, 32, 24, 16)
_DETECTOR_SIDES = (384, 320, 256, 224, 192, 160, 128, 96, 64)
_MANY_IMAGES = 20_000
_NARROW_WORTH = 0.85
"""A narrow detector is preferred only where its input suits this many more of the objects."""

Shape = tuple[int, int, int]
Weights = list[tuple[np.ndarray, np.ndarray]]
"""The kernel and the bias of each layer, and last of the head."""


@dataclass(frozen=True)
class Layer:
    """One convolution. Pairs are (rows, columns); `pads` is (top, left, bottom, right)."""

    name: str
    channels: int
    kernel: tuple[int, int] = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)
    stride: int = 1
    pooled: bool = False
    """A 2x2 max-pool follows."""


@dataclass(frozen=True)
class Design:
    """`shape` is the input's channels, height and width. With no `classes` it is a detector."""

    layers: tuple[Layer, ...]
    shape: Shape
    classes: tuple[str, ...] = ()

    @property
    def head(self) -> Layer:
        return Layer("head", len(self.classes or HEAD))

    def with_inputs(self) -> list[tuple[int, Layer]]:
        """Each layer and then the head, with the number of channels that it reads."""
        inputs = (self.shape[0], *(layer.channels for layer in self.layers))
        return list(zip(inputs, (*self.layers, self.head), strict=True))

    def random_weights(self) -> Weights:
        """Enough to time the design by."""
        normal, weights = np.random.default_rng(0).standard_normal, []
        for inputs, layer in self.with_inputs():
            kernel = normal((layer.channels, inputs, *layer.kernel), np.float32)
            weights.append((kernel / kernel[0].size ** 0.5, np.ones(layer.channels, np.float32)))
        return weights


PEDESTRIAN = Design(
    (
        Layer("patch", 80, (16, 16), (4, 4, 4, 4), stride=8),
        Layer("patch_mix", 32),
        Layer("part", 80, (3, 2), (1, 0, 1, 1)),
        Layer("part_mix", 16),
        Layer("body", 32, (5, 3), (2, 1, 2, 1)),
        Layer("body_mix", 32),
    ),
    (1, 240, 320),
)
_NARROW = tuple(
    replace(layer, channels=48 if layer.channels > 48 else 16) for layer in PEDESTRIAN.layers
)


def _shapes(native: Shape, sides: Sequence[int], step: int) -> list[Shape]:
    """With the images' proportions, and no larger than they are."""
    channels, *size = native
    scales = sorted({min(side / max(size), 1) for side in sides}, reverse=True)
    cells = np.rint(np.outer(scales, size) / step).clip(1).astype(int).tolist()
    return [(channels, rows * step, columns * step) for rows, columns in cells]


def classifiers(
    native: Shape, shape: Shape | None, classes: tuple[str, ...], images: int
) -> list[Design]:
    """3x3 layers and pools down to a map of about 4x4, which is averaged."""

    def design(shape: Shape, width: int) -> Design:
        stride = 2 if max(shape[1:]) > 48 else 1
        size, layers = -(-np.array(shape[1:]) // stride), list[Layer]()
        while len(layers) < 3 or layers[-1].pooled:
            pooled, channels = bool(size.max() > 4 and size.min() > 1), width << min(len(layers), 2)
            name = f"conv{len(layers) + 1}"
            layers.append(Layer(name, channels, (3, 3), (1, 1, 1, 1), stride, pooled))
            size, stride = size >> pooled, 1
        return Design(tuple(layers), shape, classes)

    # A wider network than the data can fill only takes longer to train.
    widths = (32, 16, 8, 4) if images >= _MANY_IMAGES else (16, 8, 4)
    shapes = [shape] if shape else _shapes(native, _CLASSIFIER_SIDES, 1)
    designs = [design(shape, width) for shape in shapes for width in widths]
    return sorted(designs, key=lambda x: -(x.layers[0].channels ** 2) * max(x.shape[1:]))


def object_sides(sizes: np.ndarray, shape: Shape) -> np.ndarray:
    """The longer sides at that input, for widths and heights that are shares of their image's."""
    return (sizes * (shape[2], shape[1])).max(axis=1)


def detectors(native: Shape, shape: Shape | None, sizes: np.ndarray) -> list[Design]:
    """The best input is the one that brings most objects to a size that the network finds."""

    def worth(design: Design) -> tuple[float, int]:
        sides = object_sides(sizes, design.shape)
        found = np.mean(sides == sides.clip(*OBJECT_SIDES))
        found *= _NARROW_WORTH if design.layers == _NARROW else 1
        return round(float(found), 2), max(design.shape[1:])

    shapes = [shape] if shape else _shapes((1, *native[1:]), _DETECTOR_SIDES, STRIDE)
    designs = [Design(layers, x) for x in shapes for layers in (PEDESTRIAN.layers, _NARROW)]
    return sorted(designs, key=worth, reverse=True)
