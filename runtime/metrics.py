"""Top-1 and average precision, each with a 95% confidence interval."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from .recording import coco_results

_Z = 1.96
_RESAMPLES = 200


@dataclass(frozen=True)
class Score:
    value: float
    interval: tuple[float, float]


def top1(correct: np.ndarray) -> Score:
    """With Wilson's interval."""
    share, weight = float(correct.mean()), _Z**2 / len(correct)
    middle = (share + weight / 2) / (1 + weight)
    half = float(np.sqrt(weight * (share * (1 - share) + weight / 4))) / (1 + weight)
    return Score(share, (middle - half, middle + half))


def average_precision(
    truth: Mapping[int, Sequence[tuple[float, ...]]], found: Mapping[int, np.ndarray], *, run: int
) -> Score:
    """COCO's AP at an IoU of 0.5. The bootstrap draws ``run`` neighbouring frames at a time."""
    wanted = [
        {"image_id": index, "category_id": 1, "bbox": list(box[:4]), "iscrowd": int(box[4])}
        for index in found
        for box in truth[index]
    ]
    got = [entry for index, boxes in found.items() for entry in coco_results(index, boxes)]
    with contextlib.redirect_stdout(io.StringIO()):
        judge = COCOeval(_data_set(found, wanted), _data_set(found, got), "bbox")
        judge.params.iouThrs, judge.params.maxDets = np.array([0.5]), [100]
        judge.params.areaRng, judge.params.areaRngLbl = [[0, np.inf]], ["all"]
        judge.evaluate()
        matches, count = judge.evalImgs, len(found)

        def score(frames: np.ndarray) -> float:
            judge.evalImgs = [matches[frame] for frame in frames]
            judge.accumulate()
            return max(float(judge.eval["precision"].mean()), 0)

        starts = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count // run + 1, 1))
        draws = ((starts + np.arange(run)) % count).reshape(_RESAMPLES, -1)[:, :count]
        low, high = np.percentile([score(draw) for draw in draws], [2.5, 97.5])
        return Score(score(np.arange(count)), (float(low), float(high)))


def _data_set(frames: Mapping[int, object], entries: list[dict[str, object]]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in frames],
        "categories": [{"id": 1}],
        "annotations": [entry | {"id": id, "area": 1} for id, entry in enumerate(entries, 1)],
    }
    coco.createIndex()
    return coco
