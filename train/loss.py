"""What each cell should answer, and the cost of its error."""

import torch
from torch import Tensor
from torch.nn import functional

from .network import cell_centres, decode
from .photos import EMPTY, IGNORE, OBJECT

SMALLEST = 15.0
# Larger objects overflow the receptive field. Their score fades to nothing between these sizes,
# which leaves them to the next level of an image pyramid.
FADE = (84.0, 120.0)


def detection_loss(head: Tensor, labels: Tensor, standard_aspect: float = 0) -> Tensor:
    """Focal loss on a score that predicts the box's IoU, plus the error of the box itself.

    Widths are pulled halfway to `standard_aspect` times the height, if that is given.
    """
    logits, boxes = decode(head)
    truth, weight, ignored = _assign(cell_centres(head), labels, standard_aspect)
    iou = _iou(boxes, truth)
    target = weight * iou.detach()
    surprise = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    score_loss = surprise * (logits.sigmoid() - target).square() * ~ignored
    shift = ((boxes[..., :2] - truth[..., :2]) / truth[..., 2:]).abs().sum(-1)
    stretch = (boxes[..., 2:] / truth[..., 2:]).log().abs().sum(-1)
    box_loss = weight * (1 - iou + 0.5 * shift + 0.25 * stretch)
    return (2 * score_loss.sum() + box_loss.sum()) / weight.sum().clamp(min=1)


def _assign(cells: Tensor, labels: Tensor, aspect: float) -> tuple[Tensor, Tensor, Tensor]:
    """For each cell: the nearest object's box, how much it answers for that, and if it is moot."""
    x, y, width, height, kind = labels[:, None].unbind(-1)
    dx, dy = (cells[:, :1] - x).abs(), (cells[:, 1:] - y).abs()
    side = torch.maximum(width, height)
    is_object = (kind == OBJECT) & (side >= SMALLEST)
    # A plateau half a cell wide gives each object one cell at full weight.
    beyond = torch.hypot((dx - 4).relu() / (3 + height / 20), (dy - 4).relu() / (3 + height / 8))
    fade = ((FADE[1] - side) / (FADE[1] - FADE[0])).clamp(0, 1)
    weights = (1 - beyond).relu() * fade * is_object
    nearest = (weights / (4 + dx + dy / 2)).argmax(-1, keepdim=True)
    weight = weights.gather(-1, nearest)[..., 0]
    centre_x, centre_y, w, h, _ = torch.take_along_dim(labels, nearest, 1).unbind(-1)
    w = (w + aspect * h) / 2 if aspect else w
    truth = torch.stack([centre_x, centre_y, w.clamp(min=1), h.clamp(min=1)], -1)

    is_moot = (kind == IGNORE) | ((kind != EMPTY) & ~is_object)
    within = (dx < (width / 2).clamp(min=6)) & (dy < (height / 2).clamp(min=6))
    return truth, weight, (is_moot & within).any(-1) & (weight == 0)


def _iou(a: Tensor, b: Tensor) -> Tensor:
    low = torch.maximum(a[..., :2] - a[..., 2:] / 2, b[..., :2] - b[..., 2:] / 2)
    high = torch.minimum(a[..., :2] + a[..., 2:] / 2, b[..., :2] + b[..., 2:] / 2)
    width, height = (high - low).relu().unbind(-1)
    shared = width * height
    return shared / (a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - shared)
