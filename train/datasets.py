"""Finds a user's labelled images, and which of them are held out from training."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from cnnc.hw.errors import BadInput
from cnnc.runtime.labels import Box, class_numbers, read_coco, subfolders
from cnnc.runtime.pictures import IMAGE_SUFFIXES, image_paths

MOST_CLASSES = 1000
_SPLIT = re.compile(r"(?<![a-z])(train|test|val)(ing|id|idation)?(?![a-z])")
_RUNS, _HELD_EVERY = 20, 5


@dataclass(frozen=True, kw_only=True)
class Example:
    path: Path
    split: str = ""
    """As the data names it: train, val, test, or nothing."""
    label: int = 0
    boxes: tuple[Box, ...] = ()
    stated_size: tuple[int, int] | None = None
    """The height and width that the boxes were drawn at."""

    @property
    def objects(self) -> list[Box]:
        return [box for box in self.boxes if not box[4]]


@dataclass(frozen=True)
class DataSet:
    """With no `classes` the labels are boxes, of these `categories`."""

    name: str
    training: list[Example]
    held_out: list[Example]
    classes: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()


def some(items: Iterable[object]) -> str:
    """The first few, for a message."""
    names = list(map(str, items))
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def read_data(path: Path) -> DataSet:
    """Class folders or COCO boxes. The test split is held out, else the validation split."""
    if not path.exists():
        raise BadInput(f"cannot read {path}: no such file or folder")
    data = read_boxes(path) if path.is_file() or _label_files(path) else _read_classes(path)
    examples = data.training
    splits = {example.split for example in examples}
    held = next((split for split in ("test", "val") if split in splits), None)
    if held is None or len(splits) == 1:
        examples, held = _with_test_split(examples), "test"
    return replace(
        data,
        training=[example for example in examples if example.split != held],
        held_out=[example for example in examples if example.split == held],
    )


def _split_of(name: str) -> str:
    return found[1] if (found := _SPLIT.search(name.lower())) else ""


def _with_test_split(examples: Sequence[Example]) -> list[Example]:
    """A fifth of each kind, in runs of neighbours: frames of one shot must stay together."""
    kinds: dict[Hashable, list[Example]] = defaultdict(list)
    for example in sorted(examples, key=lambda example: example.path):
        kinds[example.label, bool(example.objects)].append(example)
    return [
        replace(example, split="test" if index // run % _HELD_EVERY == 2 else "train")
        for kind in kinds.values()
        for run in [max(len(kind) // _RUNS, 1)]
        for index, example in enumerate(kind)
    ]


def _read_classes(root: Path) -> DataSet:
    splits = [path for path in subfolders(root) if _split_of(path.name) and subfolders(path)]
    members = {
        folder: image_paths(folder) for parent in splits or [root] for folder in subfolders(parent)
    }
    numbers = class_numbers(sorted({folder.name for folder in members}))
    if len(numbers) < 2:
        raise BadInput(
            f"{root} has neither COCO labels nor a folder of images for each of two or more classes"
        )
    if max(numbers.values()) >= MOST_CLASSES:
        raise BadInput(
            f"{root} has class {max(numbers.values()):,}, and the limit is {MOST_CLASSES:,} "
            "classes; folders named by numbers alone are taken as class numbers from 0"
        )
    examples = [
        Example(
            path=path,
            split=_split_of(folder.parent.name) if splits else "",
            label=numbers[folder.name],
        )
        for folder, paths in members.items()
        for path in paths
    ]
    filled = {example.label for example in examples}
    if empty := [folder for folder in members if numbers[folder.name] not in filled]:
        raise BadInput(
            f"a class is empty: there is no image in {some(empty)}; add some "
            f"({', '.join(IMAGE_SUFFIXES)}), or remove the folder"
        )
    names = {number: name for name, number in numbers.items()}
    classes = tuple(names.get(number, str(number)) for number in range(max(names) + 1))
    return DataSet(str(root), examples, [], classes)


def _label_files(root: Path) -> list[Path]:
    def holds_boxes(file: Path) -> bool:
        content = file.read_bytes()
        return "annotations" in file.name or (b'"annotations"' in content and b'"bbox"' in content)

    files = (file for folder in (root, *subfolders(root)) for file in sorted(folder.glob("*.json")))
    return [file for file in files if not file.name.startswith(".") and holds_boxes(file)]


def read_boxes(path: Path, *, without: str | None = None) -> DataSet:
    """Every image that a COCO file lists, or those in a folder do, as `training`.

    The images of the split `without` are not even looked for.
    """
    files = [path] if path.is_file() else _label_files(path)
    if not files:
        raise BadInput(f"{path} has no COCO labels, such as annotations.json")
    examples: dict[Path, Example] = {}
    categories: set[str] = set()
    for file in files:
        coco, here = read_coco(file), file.parent
        categories.update(coco.categories)
        # Beside the labels, or as in COCO itself: annotations/instances_val2017.json, val2017/.
        tops = (here, here.parent) if here != path else (here,)
        part = file.stem.rpartition("_")[2]
        homes = [top / x / y for top in tops for y in (part, "") for x in ("", "images")]
        of_file = _split_of(file.stem) or (_split_of(here.name) if here != path else "")
        missing = []
        for image in coco.images:
            if (split := _split_of(image.split) or of_file) == without:
                continue
            name = PureWindowsPath(image.file_name)
            places = (home / x for x in (name.as_posix(), name.name) for home in homes)
            if (place := next(filter(Path.is_file, places), None)) is None:
                missing.append(repr(image.file_name))
            elif place in examples and examples[place].boxes != image.boxes:
                raise BadInput(f"{place} is labelled twice, differently; name one file as DATA")
            else:
                examples[place] = Example(
                    path=place,
                    split=split,
                    boxes=image.boxes,
                    stated_size=image.size,
                )
        if missing:
            raise BadInput(
                f"{file} labels images that are missing from {here}: {some(missing)}; put them "
                "there, or take them out of the labels"
            )
    return DataSet(str(path), list(examples.values()), [], categories=tuple(sorted(categories)))
