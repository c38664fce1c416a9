"""Reads ground truth: a class for each sample, or boxes for each frame."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from cnnc.hw.errors import BadInput

from .pictures import Images, image_paths
from .sources import Source, is_array_name, read_array

Box = tuple[float, ...]
"""Left, top, width, height, and 1 to ignore it."""

_MOST_FRAMES = 1_000_000
_MOT_COLUMNS = [0, 2, 3, 4, 5, 6]
_MOT_NAMES = ("frame frame_id", "left x", "top y", "width w", "height h", "flag conf confidence")


@dataclass(frozen=True)
class Classes:
    source: Source
    labels: np.ndarray


@dataclass(frozen=True)
class Boxes:
    """For each labelled frame, by index."""

    source: Source
    frames: dict[int, list[Box]]


@dataclass(frozen=True)
class CocoImage:
    id: object
    file_name: str
    split: str
    size: tuple[int, int] | None
    """Height and width, where they are stated."""
    boxes: tuple[Box, ...]


@dataclass(frozen=True)
class Coco:
    images: list[CocoImage]
    categories: list[str]
    """The names of those whose boxes count."""


def subfolders(folder: Path) -> list[Path]:
    """In name order, without those that tools leave behind."""
    folders = (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    return sorted(filter(Path.is_dir, folders))


def class_numbers(names: Sequence[str]) -> dict[str, int]:
    """Classes are numbered in order, or by their names if all of those are numbers."""
    numbered = all(name.isdecimal() for name in names)
    return {name: int(name) if numbered else index for index, name in enumerate(names)}


def read_class_folders(folder: Path) -> Classes:
    numbers = class_numbers([path.name for path in subfolders(folder)])
    members = [(image, numbers[name]) for name in numbers for image in image_paths(folder / name)]
    if not members:
        raise BadInput(f"{folder} has no folders of images, one for each class")
    paths, labels = zip(*members, strict=True)
    return Classes(Images(str(folder), list(paths)), np.array(labels))


def read_labels(name: str, source: Source) -> Classes | Boxes:
    if is_array_name(name):
        return _classes(name, read_array(name), source)
    boxes = (_coco if name.lower().endswith(".json") else _mot)(name, source)
    if all(box[4] for frame in boxes.frames.values() for box in frame):
        raise BadInput(f"{name} has no boxes to score")
    return boxes


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not text in UTF-8") from None


def _classes(name: str, labels: np.ndarray, source: Source) -> Classes:
    if labels.shape[1:] not in ((), (1,)):
        raise BadInput(f"{name} has shape {labels.shape}; labels are one class number a sample")
    labels = labels.ravel()
    if labels.dtype.kind not in "buif" or np.any(labels % 1) or np.any(labels < 0):
        raise BadInput(f"{name} holds something other than class numbers from 0")
    if source.length not in (None, len(labels)):
        raise BadInput(f"{name} has {len(labels)} labels for {source.length} samples")
    return Classes(source, labels.astype(int))


def _mot_columns(name: str, header: list[str]) -> list[int]:
    """Where the frame, the box and the flag are: by their names, if the header has them."""
    words = [re.sub(r"^b+(ox)?[ _]|\s*\(.*", "", cell.strip(' "').lower()) for cell in header]
    if "z" in words:  # then x and y are a place in the world
        words = ["" if word in ("x", "y") else word for word in words]
    *box, flag = (
        next((words.index(word) for word in names.split() if word in words), -1)
        for names in _MOT_NAMES
    )
    if -1 in box[3:] and {"right", "x2", "xmax"} & set(words):
        raise BadInput(f"{name} gives the corners of boxes; give left, top, width and height")
    return _MOT_COLUMNS if -1 in box or box == _MOT_COLUMNS[:5] else box + [flag] * (flag >= 0)


def _mot(name: str, source: Source) -> Boxes:
    """MOTChallenge rows: frame, track, left, top, width, height, flag. It counts from 1."""
    frames: dict[int, list[Box]] = defaultdict(list)
    columns = _MOT_COLUMNS
    for number, line in enumerate(_read_text(Path(name)).splitlines(), 1):
        separator = ";" if ";" in line else r"\s*,\s*|\s+"
        cells = [cell.strip(' "') for cell in re.split(separator, line.strip().rstrip(",;"))]
        if not frames and not re.match(r"[-+.]?\d[.\d]*$", cells[0]):
            header = re.split(r"[,;\t]", line) if re.search(r"[,;\t]", line) else cells
            columns = _mot_columns(name, header) if columns == _MOT_COLUMNS else columns
            continue  # a title, a header or its units
        if not any(cells):
            continue
        try:
            values = [float(cells[i].replace(",", ".")) for i in columns if i < len(cells)]
            frame, left, top, width, height, *flag = values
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
    if last >= _MOST_FRAMES:
        raise BadInput(f"{name} labels frame {last + 1:,}, and the limit is {_MOST_FRAMES:,}")
    return Boxes(source, {index: frames[index] for index in range(last + 1)})


def _bbox(values: list[float], image: str) -> list[float]:
    with suppress(TypeError, ValueError):
        box = np.array(values, float)
        if box.shape == (4,) and np.isfinite(box).all() and box[2:].min() >= 0:
            return box.tolist()
    raise ValueError(f"{values} in image {image} is not left, top, width, height")


def read_coco(path: Path) -> Coco:
    """Only people count, if that is a category."""
    text = _read_text(path)
    try:
        data = json.loads(text)
        names = {str(entry["id"]): str(entry.get("name")) for entry in data.get("categories", [])}
        people = {id for id, name in names.items() if name.strip().lower() == "person"}
        boxes: dict[str, list[Box]] = {str(image["id"]): [] for image in data["images"]}
        if len(boxes) < len(data["images"]):
            raise ValueError("two images have the same id")
        used = set()
        for entry in data["annotations"]:
            category, image = str(entry.get("category_id")), str(entry["image_id"])
            if image not in boxes:
                raise ValueError(f"a box is in image {image}, which is missing from the images")
            left, top, width, height = _bbox(entry["bbox"], image)
            if width and height and (not people or category in people):
                boxes[image].append((left, top, width, height, int(entry.get("iscrowd") or 0)))
                used.add(names.get(category, category))
        images = [
            CocoImage(
                x["id"],
                str(x.get("file_name", "")),
                str(x.get("split", "")),
                (int(x["height"]), int(x["width"])) if x.get("height") and x.get("width") else None,
                tuple(boxes[str(x["id"])]),
            )
            for x in data["images"]
        ]
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise BadInput(f"{path} is not COCO JSON with images and annotations: {cause}") from None
    return Coco(images, sorted(used))


def _coco(name: str, source: Source) -> Boxes:
    """Images are matched by file name, and a video's frames by ``image_id``."""
    images = read_coco(Path(name)).images
    if not isinstance(source, Images):
        if not all(str(image.id).isdecimal() for image in images):
            raise BadInput(f"the image ids in {name} must be frame numbers of {source.name}")
        return Boxes(source, {int(str(image.id)): list(image.boxes) for image in images})
    boxes = {PureWindowsPath(image.file_name).name: list(image.boxes) for image in images}
    paths = [path for path in source.paths if path.name in boxes]
    if not paths:
        raise BadInput(f"{name} labels none of the images in {source.name}")
    return Boxes(Images(source.name, paths), {i: boxes[x.name] for i, x in enumerate(paths)})
