"""Images with boxes, read into tensors that fit on the training device."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from .checks import read_picture
from .datasets import Example

PHOTO_SIDE = 384

# The fifth column of a label; the first four are centre x, centre y, width and height.
EMPTY, OBJECT, IGNORE = 0, 1, 2


@dataclass(frozen=True)
class Photo:
    """An RGB or grey image of at most `PHOTO_SIDE` pixels a side, and its labels, [n, 5]."""

    pixels: np.ndarray
    labels: np.ndarray

    def in_grey(self) -> "Photo":
        return Photo(cv2.cvtColor(self.pixels, cv2.COLOR_RGB2GRAY), self.labels)


def read_photo(example: Example, *, aspect: float | None = None) -> Photo:
    """With an `aspect`, width over height, it is stretched as it would be for such an input."""
    pixels = read_picture(example)
    height, width = pixels.shape[:2]
    size = np.array([height * aspect if aspect else width, height])
    size = np.rint(size * min(PHOTO_SIDE / size.max(), 1)).clip(1).astype(int)
    labels = np.array(example.boxes, np.float32).reshape(-1, 5)
    labels[:, :2] += labels[:, 2:4] / 2
    labels[:, :4] *= np.tile(size / (width, height), 2)
    labels[:, 4] = np.where(labels[:, 4], IGNORE, OBJECT)
    return Photo(cv2.resize(pixels, size.tolist(), interpolation=cv2.INTER_AREA), labels)


class Album:
    """Grey photos padded to one size, with their (width, height) and labels."""

    def __init__(self, photos: Sequence[Photo], device: torch.device) -> None:
        pixels = np.zeros((len(photos), PHOTO_SIDE, PHOTO_SIDE), np.uint8)
        labels = np.zeros((len(photos), max(len(p.labels) for p in photos), 5), np.float32)
        for i, photo in enumerate(photos):
            height, width = photo.pixels.shape
            pixels[i, :height, :width] = photo.pixels
            labels[i, : len(photo.labels)] = photo.labels
        self.pixels = torch.from_numpy(pixels).to(device)
        self.labels = torch.from_numpy(labels).to(device)
        self.sizes = torch.tensor([p.pixels.shape[::-1] for p in photos], device=device).float()
        self.occupied: Tensor = (self.labels[..., 4] == OBJECT).any(1).nonzero()[:, 0]
        self.deserted: Tensor = (self.labels[..., 4] == EMPTY).all(1).nonzero()[:, 0]
