"""People cut out of their photos with GrabCut, to be pasted elsewhere."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from torch import Tensor

from .photos import OBJECT, Photo

# A sprite is [grey, opacity] in 0..1, square, with a figure of a fixed height at its centre.
SPRITE_SIDE = 96
FIGURE_HEIGHT = 80
_MIN_HEIGHT = 70


def cut_out_people(photos: Sequence[Photo]) -> tuple[Tensor, Tensor]:
    """Sprites, [n, 2, side, side], and box widths, [n], of those who stand clear of others."""
    jobs = [(p.pixels, box) for p in photos for box in p.labels if _stands_clear(box, p.labels)]
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda job: _cut_out(*job), jobs))
    sprites = np.array([s for s in results if s is not None], np.float32)
    widths = [
        FIGURE_HEIGHT * float(box[2] / box[3])
        for (_, box), sprite in zip(jobs, results, strict=True)
        if sprite is not None
    ]
    return torch.from_numpy(sprites).reshape(-1, 2, SPRITE_SIDE, SPRITE_SIDE), torch.tensor(widths)


def _stands_clear(box: np.ndarray, labels: np.ndarray) -> bool:
    if box[4] != OBJECT or box[3] < _MIN_HEIGHT or box[2] > 0.55 * box[3]:
        return False
    overlap = (box[2:4] + labels[:, 2:4]) / 2 - np.abs(box[:2] - labels[:, :2])
    shared = np.clip(overlap, 0, np.minimum(box[2:4], labels[:, 2:4])).prod(1)
    return bool((shared > 0.3 * box[2] * box[3]).sum() == 1)


def _cut_out(pixels: np.ndarray, box: np.ndarray) -> np.ndarray | None:
    """The sprite of one person, or None where the outline found is not a whole figure's."""
    side = SPRITE_SIDE * 3 // 2
    height = FIGURE_HEIGHT * 3 // 2
    scale = float(height / box[3])
    pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    crop = cv2.getRectSubPix(pixels, (side, side), tuple(map(float, box[:2] * scale - 0.5)))

    # x and y run from -1 to 1 across the box.
    y, x = np.mgrid[:side, :side] - (side - 1) / 2
    x, y = np.abs(x) / (box[2] * scale / 2), y / (height / 2)
    inside = (x < 1.03) & (np.abs(y) < 1.01)
    likely_width = np.interp(y, [-1, -0.75, -0.6, 0.1, 0.5, 1], [0.2, 0.3, 0.7, 0.7, 0.5, 0.45])
    mask = np.full((side, side), cv2.GC_BGD, np.uint8)
    mask[inside] = cv2.GC_PR_BGD
    mask[inside & (x < likely_width)] = cv2.GC_PR_FGD
    mask[(x < 0.15) & (y > -0.65) & (y < 0.1)] = cv2.GC_FGD
    mask[(x < 0.08) & (y > -0.9) & (y < 0)] = cv2.GC_FGD
    cv2.setRNGSeed(0)
    models = np.zeros((1, 65)), np.zeros((1, 65))
    cv2.grabCut(crop, mask, (0, 0, side, side), *models, 2, cv2.GC_INIT_WITH_MASK)
    figure = (mask == cv2.GC_FGD) | (mask == cv2.GC_PR_FGD)

    def filled(top: float, bottom: float) -> float:
        return float(figure[inside & (y > top) & (y < bottom)].mean())

    has_head = 0.12 < filled(-0.95, -0.75) < 0.55
    has_legs = filled(0.3, 0.6) > 0.2 and 0.1 < filled(0.65, 0.9) < 0.6
    if not (has_head and has_legs and filled(-0.6, 0) > 0.45):
        return None
    planes = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY) / 255, figure.astype(float)
    size = (SPRITE_SIDE, SPRITE_SIDE)
    return np.stack([cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in planes])
