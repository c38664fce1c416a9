"""COCO-format folders, read into tensors that fit on the training device."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

PHOTO_SIDE = 384
MAX_BOXES = 24
# A box wider than this share of its height holds a sitter or half a person, not a pedestrian.
MAX_ASPECT = 0.75

# The fifth column of a label; the first four are centre x, centre y, width and height.
EMPTY, PERSON, IGNORE = 0, 1, 2


@dataclass(frozen=True)
class Photo:
    """A BGR image of at most `PHOTO_SIDE` pixels a side, and its labels, [n, 5]."""

    pixels: np.ndarray
    labels: np.ndarray


def read_folder(folder: Path) -> list[Photo]:
    """Read `folder/annotations.json` and its images, except those whose `split` is "test"."""
    index = folder / "annotations.json"
    if not index.is_file():
        raise ValueError(f"{index} is missing; a training folder holds COCO labels under that name")
    try:
        coco = json.loads(index.read_text(encoding="utf-8"))
        people = {c["id"] for c in coco.get("categories", []) if c["name"] == "person"} or {1}
        labels = defaultdict(list)
        for note in coco["annotations"]:
            x, y, w, h = note["bbox"]
            if note["category_id"] in people and w > 0 and h > 0:
                kind = IGNORE if note.get("iscrowd") or w > MAX_ASPECT * h else PERSON
                labels[note["image_id"]].append((x + w / 2, y + h / 2, w, h, kind))
        wanted = [
            (folder / image["file_name"], labels[image["id"]])
            for image in coco["images"]
            if image.get("split") != "test" and len(labels[image["id"]]) <= MAX_BOXES
        ]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{index} is not in COCO format: {error!r}") from error
    return [_read_photo(path, np.array(rows, np.float32).reshape(-1, 5)) for path, rows in wanted]


def _read_photo(path: Path, labels: np.ndarray) -> Photo:
    pixels = cv2.imread(str(path)) if path.is_file() else None
    if pixels is None:
        raise ValueError(f"cannot read the image {path}")
    scale = PHOTO_SIDE / max(pixels.shape[:2])
    if scale < 1:
        pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        labels[:, :4] *= scale
    return Photo(pixels, labels)


class Album:
    """Grey photos padded to one size, with their (width, height) and labels."""

    def __init__(self, photos: Sequence[Photo], device: torch.device) -> None:
        pixels = np.zeros((len(photos), PHOTO_SIDE, PHOTO_SIDE), np.uint8)
        labels = np.zeros((len(photos), MAX_BOXES, 5), np.float32)
        for i, photo in enumerate(photos):
            height, width = photo.pixels.shape[:2]
            pixels[i, :height, :width] = cv2.cvtColor(photo.pixels, cv2.COLOR_BGR2GRAY)
            labels[i, : len(photo.labels)] = photo.labels
        self.pixels = torch.from_numpy(pixels).to(device)
        self.labels = torch.from_numpy(labels).to(device)
        self.sizes = torch.tensor([p.pixels.shape[1::-1] for p in photos], device=device).float()
        self.peopled: Tensor = (self.labels[..., 4] == PERSON).any(1).nonzero()[:, 0]
        self.deserted: Tensor = (self.labels[..., 4] == EMPTY).all(1).nonzero()[:, 0]
        if not len(self.peopled) or not len(self.deserted):
            raise ValueError(
                "training needs images with people and images without; "
                f"found {len(self.peopled)} with and {len(self.deserted)} without"
            )
