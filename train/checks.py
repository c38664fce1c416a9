"""Says whether data is good enough to train on. What rules that out is refused."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from cnnc.compiler.model import FEWEST_SAMPLES
from cnnc.hw.errors import BadInput
from cnnc.runtime.pictures import Images

from .datasets import DataSet, Example, some
from .designs import OBJECT_SIDES, Shape, object_sides

MOST_IMAGES, MOST_WITH_BOXES = 100_000, 20_000
"""Training holds them all in memory."""
_THUMBNAIL = (32, 32)
_SAME_WITHIN = 8
"""Grey levels by which saving or resizing a picture may change its thumbnail."""
_IMBALANCE = 3
_FEWEST_TESTS = 100
_NOTABLE_SHARE = 0.1
_MUCH_SHRINKING = 4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Survey:
    """`data` no longer holds out its `copies`, each paired here with its twin in training."""

    data: DataSet
    copies: list[tuple[Example, Example]]
    shapes: dict[Example, Shape]

    @property
    def native(self) -> Shape:
        """Of the typical image, with three channels if any has colour."""
        shapes = np.array(list(self.shapes.values()))
        height, width = np.median(shapes[:, 1:], axis=0)
        return int(shapes[:, 0].max()), int(height), int(width)

    @property
    def object_sizes(self) -> np.ndarray:
        """Widths and heights, as shares of their image's."""
        sizes = [
            (box[2] / width, box[3] / height)
            for example, (_, height, width) in self.shapes.items()
            for box in example.objects
        ]
        return np.reshape(sizes, (-1, 2))


def read_picture(example: Example) -> np.ndarray:
    return next(iter(Images(str(example.path), [example.path])))


def survey(data: DataSet) -> Survey:
    """Opens every image."""
    examples = [*data.training, *data.held_out]
    if len(examples) > (most := MOST_IMAGES if data.classes else MOST_WITH_BOXES):
        raise BadInput(f"{data.name} has {len(examples):,} images; the limit is {most:,}")
    shapes, thumbnails, faults = {}, [], []
    for index, example in enumerate(examples):
        log.info("checking image %d of %d", index + 1, len(examples))
        try:
            picture = read_picture(example)
        except BadInput as error:
            faults.append(str(error))
            continue
        height, width, _ = picture.shape
        if example.stated_size not in (None, (height, width)):
            faults.append(f"{example.path} is {width}x{height}, not the size that its labels give")
        small = cv2.resize(picture, _THUMBNAIL, interpolation=cv2.INTER_AREA)
        shapes[example] = (1 if (small == small[..., :1]).all() else 3, height, width)
        thumbnails.append(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY).ravel())
    if faults:
        raise BadInput(f"cannot use {len(faults):,} of the images: {some(faults)}")

    count = len(data.training)
    if len({thumbnail.tobytes() for thumbnail in thumbnails[:count]}) < FEWEST_SAMPLES:
        raise BadInput(f"{data.name} leaves under {FEWEST_SAMPLES} different images to train on")
    twins = _twins(np.array(thumbnails[count:]), np.array(thumbnails[:count], np.float32))
    copies = [(data.held_out[index], data.training[twin]) for index, twin in twins]
    copied = {copy for copy, _ in copies}
    data = replace(data, held_out=[example for example in data.held_out if example not in copied])
    _require_labels(data, bool(copies))
    return Survey(data, copies, shapes)


def _twins(tests: np.ndarray, known: np.ndarray) -> Iterator[tuple[int, int]]:
    """The indices of each test thumbnail whose nearest known one is all but the same."""
    half_norms = np.einsum("ij,ij->i", known, known) / 2
    for start in range(0, len(tests), 256):
        log.info("looking for copies of held-out image %d of %d", start + 1, len(tests))
        chunk = tests[start : start + 256].astype(np.float32)
        nearest = (chunk @ known.T - half_norms).argmax(axis=1)
        for index in np.flatnonzero(abs(chunk - known[nearest]).max(axis=1) <= _SAME_WITHIN):
            yield start + int(index), int(nearest[index])


def _require_labels(data: DataSet, has_copies: bool) -> None:
    if not data.held_out:
        cause = "each held-out one is a copy of a training image" if has_copies else "add more"
        raise BadInput(f"{data.name} has no images to test on: {cause}")
    if data.classes:
        labels = {x.label for x in data.held_out} - {x.label for x in data.training}
        if labels:
            names = some(repr(data.classes[label]) for label in sorted(labels))
            raise BadInput(f"a class is empty: {data.name} has no training image of {names}")
        return
    for part, examples in (("training", data.training), ("held-out", data.held_out)):
        if not any(example.objects for example in examples):
            raise BadInput(f"the {part} images of {data.name} have no boxes")


def findings(survey: Survey, shape: Shape) -> Iterator[str]:
    """What would make a model with that input worse, or its score less sure."""
    data = survey.data
    if copies := survey.copies:
        pairs = some(f"{copy.path} = {twin.path}" for copy, twin in copies)
        yield (
            f"duplicates across splits: {len(copies):,} held-out images are copies of training "
            f"images, and are not scored: {pairs}"
        )
    if (tests := len(data.held_out)) < _FEWEST_TESTS:
        yield (
            f"too few test images: with {tests}, the score may be off by {1 / tests**0.5:.0%}; "
            f"hold out {_FEWEST_TESTS} or more"
        )
    if data.classes:
        yield from _class_findings(survey, shape)
    else:
        yield from _box_findings(survey, shape)


def _class_findings(survey: Survey, shape: Shape) -> Iterator[str]:
    data = survey.data
    counts = Counter(data.classes[example.label] for example in data.training)
    (common, most), *_, (rare, least) = counts.most_common() * 2
    if most > _IMBALANCE * least:
        yield (
            f"class imbalance: {common!r} has {most:,} training images and {rare!r} {least:,}. "
            "Rare classes are drawn more often, but the score mostly shows the common ones"
        )
    if untested := sorted(counts.keys() - {data.classes[x.label] for x in data.held_out}):
        yield f"too few test images: none is of {some(map(repr, untested))}"
    if (shrinking := max(survey.native[1:]) / max(shape[1:])) > _MUCH_SHRINKING:
        yield (
            f"objects may be too small for the input: images shrink {shrinking:.0f} times, to "
            f"{shape[2]}x{shape[1]}; crop them to what tells the classes apart"
        )


def _box_findings(survey: Survey, shape: Shape) -> Iterator[str]:
    sides, (low, high) = object_sides(survey.object_sizes, shape), OBJECT_SIDES
    size = f"{shape[2]}x{shape[1]}"
    if (small := np.mean(sides < low)) > _NOTABLE_SHARE:
        message = (
            f"objects too small for the input: at {size}, {small:.0%} are under {low:.0f} pixels "
            "and will be missed; crop the images, lower --fps or choose a larger board"
        )
        if small == 1:
            raise BadInput(f"{message}. Boxes must be in pixels, not shares of the image")
        yield message
    if (large := np.mean(sides > high)) > _NOTABLE_SHARE:
        yield (
            f"objects too large for the input: at {size}, {large:.0%} are over {high:.0f} pixels; "
            "run with --scales 1 0.5 to find those too, at half the speed"
        )
    if len(categories := survey.data.categories) > 1:
        yield f"the detector has one class, so {some(map(repr, categories))} count as one"
