"""From a detector's outputs to boxes: rows of left, top, width, height and score."""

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
        grid = min(fitting, key=lambda x: abs(np.log(x.shape[0] / x.shape[1] / aspect)))
        return grid.reshape(*grid.shape[:2], anchors, -1)

    def _decode(self, head: Head, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        grid = self._grid(head, outputs)
        stride = np.array(head.stride or np.divide(self.input.size, grid.shape[:2])[::-1])
        if head.anchors:
            scores = _sigmoid(grid[..., 4])
            if grid.shape[3] > 5:
                scores = scores * _sigmoid(grid[..., 5 + head.class_index])
            row, column, anchor = chosen = np.nonzero(scores >= self.floor)
            values = grid[chosen]
            shift, base = _sigmoid(values[:, :2]), np.array(head.anchors)[anchor]
        else:
            score, *box = (head.channels.index(role) for role in ROLES)
            offsets = np.array(head.offsets or [0] * len(head.channels), np.float32)
            scores = _sigmoid(grid[..., score] + offsets[score])
            is_open = grid[..., score] > 0 if head.gated else True
            row, column, _ = chosen = np.nonzero((scores >= self.floor) & is_open)
            values = grid[chosen][:, box] + offsets[box]
            shift, base = values[:, :2] + 0.5, stride
        centres = (np.stack([column, row], axis=1) + shift) * stride
        sizes = base * np.exp(np.minimum(values[:, 2:4], 10))
        return np.column_stack([centres - sizes / 2, sizes, scores[chosen]])


def in_picture(boxes: np.ndarray, seen: tuple[int, int], picture: tuple[int, int]) -> np.ndarray:
    """Boxes from a picture as it was ``seen``, by height and width, in the picture's own pixels."""
    limits = np.array(picture[::-1], float)
    zoom = limits / seen[::-1]
    first = np.clip(boxes[:, :2] * zoom, 0, limits)
    sizes = np.clip((boxes[:, :2] + boxes[:, 2:4]) * zoom, 0, limits) - first
    return np.column_stack([first, sizes, boxes[:, 4]])[sizes.min(axis=1) > 0]


def suppress(boxes: np.ndarray, *, score: float, iou: float) -> np.ndarray:
    """Non-maximum suppression. The best box comes first."""
    import cv2  # slow to import

    kept = cv2.dnn.NMSBoxes(boxes[:, :4], boxes[:, 4], score, iou, top_k=_MOST_CANDIDATES)  # type: ignore[arg-type]
    return boxes[np.asarray(kept, int)]
