"""Reads ground truth: a class for each sample, or boxes for each frame."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from cnnc.hw.errors import BadInput

from .pictures import Images, image_paths
from .sources import Source, is_array_name, read_array


@dataclass(frozen=True)
class Classes:
    source: Source
    labels: np.ndarray


@dataclass(frozen=True)
class Boxes:
    """For each labelled frame, by index: rows of left, top, width, height, and 1 to ignore it."""

    source: Source
    frames: dict[int, list[tuple[float, ...]]]


def read_class_folders(folder: Path) -> Classes:
    """Classes are numbered in the order of their folders' names, or by them if all are numbers."""
    folders = sorted(p for p in folder.iterdir() if p.is_dir() and not p.name.startswith("."))
    numbered = all(path.name.isdecimal() for path in folders)
    members = [
        (image, int(path.name) if numbered else index)
        for index, path in enumerate(folders)
        for image in image_paths(path)
    ]
    if not members:
        raise BadInput(f"{folder} has no folders of images, one for each class")
    paths, labels = zip(*members, strict=True)
    return Classes(Images(str(folder), list(paths)), np.array(labels))


def read_labels(name: str, source: Source) -> Classes | Boxes:
    if is_array_name(name):
        return _classes(name, read_array(name), source)
    try:
        text = Path(name).read_text("utf-8-sig")
    except OSError as error:
        raise BadInput(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{name} is not text in UTF-8") from None
    boxes = (
        _coco(name, text, source) if name.lower().endswith(".json") else _mot(name, text, source)
    )
    if all(box[4] for frame in boxes.frames.values() for box in frame):
        raise BadInput(f"{name} has no boxes to score")
    return boxes


def _classes(name: str, labels: np.ndarray, source: Source) -> Classes:
    if labels.shape[1:] not in ((), (1,)):
        raise BadInput(f"{name} has shape {labels.shape}; labels are one class number a sample")
    labels = labels.ravel()
    if labels.dtype.kind not in "buif" or np.any(labels % 1) or np.any(labels < 0):
        raise BadInput(f"{name} holds something other than class numbers from 0")
    if source.length not in (None, len(labels)):
        raise BadInput(f"{name} has {len(labels)} labels for {source.length} samples")
    return Classes(source, labels.astype(int))


def _mot(name: str, text: str, source: Source) -> Boxes:
    """MOTChallenge rows: frame, track, left, top, width, height, flag. It counts from 1."""
    frames: dict[int, list[tuple[float, ...]]] = defaultdict(list)
    for number, line in enumerate(text.splitlines(), 1):
        separator = ";" if ";" in line else r"\s*,\s*|\s+"
        cells = [cell.strip(' "') for cell in re.split(separator, line.strip().rstrip(",;"))]
        if not any(cells) or (not frames and not re.match(r"[-+.\d]+$", cells[0])):
            continue  # a blank line, or a header
        try:
            values = [float(cell.replace(",", ".")) for cell in cells[:7]]
            frame, _, left, top, width, height, *flag = values
            if frame < 1 or frame % 1 or min(width, height) <= 0 or not np.isfinite(values).all():
                raise ValueError
        except ValueError:
            raise BadInput(
                f"line {number} of {name} is not frame, track, left, top, width, height: {line!r}"
            ) from None
        frames[int(frame) - 1].append((left - 1, top - 1, width, height, flag == [0]))
    last = max(frames, default=-1)
    if source.length is not None and last >= source.length:
        raise BadInput(f"{name} labels frame {last + 1}, and {source.name} has {source.length}")
    return Boxes(source, {index: frames[index] for index in range(last + 1)})


def _coco(name: str, text: str, source: Source) -> Boxes:
    """Images are matched by file name, and a video's frames by ``image_id``."""
    try:
        data = json.loads(text)
        people = {c["id"] for c in data.get("categories", []) if c.get("name") == "person"}
        boxes: dict[object, list[tuple[float, ...]]] = {image["id"]: [] for image in data["images"]}
        for entry in data["annotations"]:
            if not people or entry["category_id"] in people:
                left, top, width, height = map(float, entry["bbox"])
                boxes[entry["image_id"]].append((left, top, width, height, entry.get("iscrowd", 0)))
        if not isinstance(source, Images):
            return Boxes(source, {int(str(index)): boxes[index] for index in boxes})
        names = {PureWindowsPath(image["file_name"]).name: image["id"] for image in data["images"]}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BadInput(f"{name} is not COCO JSON with images and annotations: {error!r}") from None
    paths = [path for path in source.paths if path.name in names]
    if not paths:
        raise BadInput(f"{name} labels none of the images in {source.name}")
    frames = {index: boxes[names[path.name]] for index, path in enumerate(paths)}
    return Boxes(Images(source.name, paths), frames)
