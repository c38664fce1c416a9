"""From a detector's outputs to boxes: rows of left, top, width, height and score."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from cnnc.compiler.heads import ROLES, Detection, Head
from cnnc.compiler.maps import Map
from cnnc.hw.errors import BadInput

Decode = Callable[[Mapping[str, np.ndarray]], np.ndarray]
"""Gives the boxes in one frame's outputs, in the pixels of the model's input."""

_MOST_CANDIDATES = 1000


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return (np.tanh(x / 2) + 1) / 2


class HeadDecoder:
    """The ``Decode`` for a described head. Cells that score under ``floor`` are left out."""

    def __init__(self, detection: Detection, input: Map, floor: float = 0) -> None:
        self.heads, self.input, self.floor = detection.heads, input, floor
        with np.errstate(divide="ignore"):
            self._least_logit = float(np.log(floor) - np.log1p(-floor))

    def __call__(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([self._decode(head, outputs) for head in self.heads])

    def _grid(self, head: Head, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """Rows, columns, anchors, values."""
        name = head.output or (next(iter(outputs)) if len(outputs) == 1 else "")
        if name not in outputs:
            raise BadInput(f"each head's output must be one of {list(outputs)}, not {name!r}")
        tensor, anchors = outputs[name], max(len(head.anchors), 1)
        least = (
            5 + head.class_index + bool(head.class_index) if head.anchors else len(head.channels)
        )
        layouts = [tensor[0].transpose(1, 2, 0), tensor[0]] if tensor.ndim == 4 else []
        fitting = [
            x for x in layouts if x.shape[2] % anchors == 0 and x.shape[2] >= anchors * least
        ]
        if not fitting:
            raise BadInput(
                f"output {name!r} has shape {tensor.shape}, which is not a grid of cells with "
                f"{anchors} x {least} or more channels"
            )
        # Channels first or last: the grid has the input's proportions.
        aspect = self.input.height / self.input.width
        grid = min(fitting, key=lambda x: abs(math.log(x.shape[0] / x.shape[1] / aspect)))
        return grid.reshape(*grid.shape[:2], anchors, -1)

    def _decode(self, head: Head, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        grid = self._grid(head, outputs)
        stride = np.array(
            head.stride or (self.input.width / grid.shape[1], self.input.height / len(grid))
        )
        if head.anchors:
            scores = _sigmoid(grid[..., 4])
            if grid.shape[3] > 5:
                scores = scores * _sigmoid(grid[..., 5 + head.class_index])
            row, column, anchor = chosen = (scores >= self.floor).nonzero()
            scores, values = scores[chosen], grid[chosen]
            shift, base = _sigmoid(values[:, :2]), np.array(head.anchors)[anchor]
        else:
            score, *box = (head.channels.index(role) for role in ROLES)
            offsets = np.array(head.offsets or [0] * len(head.channels), np.float32)
            least = max(self._least_logit - float(offsets[score]), 0 if head.gated else -np.inf)
            row, column = np.divmod(np.flatnonzero(grid[:, :, 0, score] > least), grid.shape[1])
            cells = grid[row, column, 0, : len(offsets)] + offsets
            scores, values = _sigmoid(cells[:, score]), cells[:, box]
            shift, base = values[:, :2] + 0.5, stride
        centres = (np.array([column, row]).T + shift) * stride
        sizes = base * np.exp(np.minimum(values[:, 2:4], 10))
        return np.concatenate([centres - sizes / 2, sizes, scores[:, None]], axis=1)


def in_picture(boxes: np.ndarray, seen: tuple[int, int], picture: tuple[int, int]) -> np.ndarray:
    """Boxes from a picture as it was ``seen``, by height and width, in the picture's own pixels."""
    limits = np.array(picture[::-1], float)
    zoom = limits / seen[::-1]
    placed = boxes.copy()
    corners = placed[:, :4].reshape(-1, 2, 2)
    corners[:, 1] += corners[:, 0]
    np.minimum(np.maximum(corners * zoom, 0), limits, out=corners)
    corners[:, 1] -= corners[:, 0]
    return placed[np.minimum(placed[:, 2], placed[:, 3]) > 0]


def suppress(boxes: np.ndarray, *, score: float, iou: float) -> np.ndarray:
    """Non-maximum suppression. The best box comes first."""
    import cv2  # slow to import

    kept = cv2.dnn.NMSBoxes(boxes[:, :4], boxes[:, 4], score, iou, top_k=_MOST_CANDIDATES)  # type: ignore[arg-type]
    return boxes[np.asarray(kept, int)]
