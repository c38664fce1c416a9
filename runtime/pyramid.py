"""Finds boxes in a picture at one or more scales."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from cnnc.compiler.heads import Detection
from cnnc.compiler.model import Model
from cnnc.hw.errors import BadInput

from .detection import Decode, HeadDecoder, in_picture, suppress
from .samples import pixel_map

Outputs = Mapping[str, np.ndarray]


class Pyramid:
    """At a scale under 1 the picture shrinks into the input's corner, so that large people fit.

    It then keeps its proportions, where at scale 1 it is stretched to fill the input.
    """

    def __init__(
        self, model: Model, scales: Sequence[float], score: float | None, decode: Decode | None
    ) -> None:
        detection = model.options.detection or Detection(heads=())
        self.model, self.input = model, model.quantised.graph.input
        self.score, self.iou = detection.score if score is None else score, detection.nms_iou
        if not 0 <= self.score <= 1:
            raise BadInput(f"the score must be 0 to 1, not {score}")
        if not scales or not all(0 < scale <= 1 for scale in scales):
            raise BadInput(
                f"each scale must be above 0 and at most 1, not {list(scales)}; for small people "
                "compile with a larger --input-shape"
            )
        self.scales = scales
        self.decode = decode or HeadDecoder(detection, self.input, self.score)

    def boxes(
        self, picture: np.ndarray | None, outputs: Outputs, run: Callable[[np.ndarray], Outputs]
    ) -> np.ndarray:
        """``outputs`` are those of the whole picture, and ``run`` gives those of any input map."""
        found = []
        for scale in self.scales if picture is not None else [1]:
            (height, width), level = self.input.size, outputs
            if scale < 1 and picture is not None:
                zoom = scale * min(height / picture.shape[0], width / picture.shape[1])
                height, width = (max(round(side * zoom), 1) for side in picture.shape[:2])
                padding = self.model.quantised.encodings[self.input].zero.round()
                canvas = np.full(self.input.shape, padding, np.uint8)
                corner = replace(self.input, height=height, width=width)
                canvas[:height, :width] = pixel_map(picture, corner, self.model.options)
                level = run(canvas)
            boxes = np.asarray(self.decode(level), float).reshape(-1, 5)
            size = self.input.size if picture is None else (picture.shape[0], picture.shape[1])
            found.append(in_picture(boxes, (height, width), size))
        return suppress(np.concatenate(found), score=self.score, iou=self.iou)
