"""Small labelled sets, drawn and written as people keep them."""

import json

import cv2
import numpy as np


def ground(random, height, width):
    coarse = random.integers(20, 110, size=(4, 5), dtype=np.uint8)
    return cv2.resize(coarse, (width, height))


def write_classes(root, counts, seed=0):
    """A bright level bar, upright bar or disc, in the order of ``counts``."""
    random = np.random.default_rng(seed)
    for (name, count), axes in zip(counts.items(), [(7, 1), (1, 7), (4, 4)], strict=False):
        (root / name).mkdir(parents=True)
        for index in range(count):
            centre = random.integers(7, 14, size=2).tolist()
            image = cv2.ellipse(ground(random, 20, 24), centre, axes, 0, 0, 360, 240, -1)
            cv2.imwrite(str(root / name / f"{index:03}.png"), image)
    return root


def write_boxes(root, count, *, size=(96, 128), box=(44, 22), name="annotations.json", seed=0):
    """One bright crate in each image. ``box`` is its width and height."""
    random = np.random.default_rng(seed)
    root.mkdir(parents=True, exist_ok=True)
    coco = {"images": [], "annotations": [], "categories": [{"id": 3, "name": "crate"}]}
    for index in range(count):
        left, top = random.integers(np.subtract(size[::-1], box)).tolist()
        image = ground(random, *size)
        image[top : top + box[1], left : left + box[0]] = 230
        cv2.imwrite(str(root / f"{index:03}.png"), image)
        stated = {"height": size[0], "width": size[1]}
        coco["images"].append({"id": index, "file_name": f"{index:03}.png", **stated})
        coco["annotations"].append({"image_id": index, "category_id": 3, "bbox": [left, top, *box]})
    (root / name).write_text(json.dumps(coco))
    return root
