"""Train the pedestrian detector on COCO-format folders and write it as ONNX."""

import argparse
import logging
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import onnx
import torch

from cnnc.hw.errors import BadInput

from .augment import Scenes
from .datasets import read_boxes
from .designs import PEDESTRIAN
from .export import to_onnx
from .fitting import fit
from .loss import detection_loss
from .network import Network
from .photos import IGNORE, OBJECT, read_photo

STEPS = 20_000
BATCH = 64
MAX_DRAWN = 16_000
MAX_BOXES = 24
# A box wider than this share of its height holds a sitter or half a person, not a pedestrian.
MAX_ASPECT = 0.75
# Data sets disagree on width (arms, bags, stride), so widths are pulled halfway to this share of
# the height, the usual one in pedestrian benchmarks.
STANDARD_ASPECT = 0.41

log = logging.getLogger(__name__)


def train(
    folders: Sequence[Path],
    output: Path,
    *,
    steps: int = STEPS,
    batch: int = BATCH,
    seed: int = 0,
    device: str | None = None,
) -> Network:
    """Train from scratch, on all but the images whose `split` is "test"."""
    if steps < 1 or batch < 1:
        raise BadInput(f"steps and batch must be at least 1, not {steps} and {batch}")
    if output.is_dir() or not output.parent.is_dir():
        raise BadInput(f"cannot write {output}; name a file in a folder that exists")
    if device == "cuda" and not torch.cuda.is_available():
        raise BadInput("PyTorch finds no GPU; pass --device cpu")
    where = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    torch.manual_seed(seed)
    examples = [x for folder in folders for x in read_boxes(folder, without="test").training]
    photos = [read_photo(example) for example in examples if len(example.boxes) <= MAX_BOXES]
    for labels in (photo.labels for photo in photos):
        labels[labels[:, 2] > MAX_ASPECT * labels[:, 3], 4] = IGNORE
    if all(p.labels.size for p in photos) or not any(OBJECT in p.labels[:, 4] for p in photos):
        raise BadInput("training needs both images with people and images without")
    log.info("cutting people out of %d images", len(photos))
    scenes = Scenes(photos, where, drawn=min(MAX_DRAWN, steps * batch))
    log.info("training on %s with %d cut-outs", where, scenes.counts[0])
    net = Network(PEDESTRIAN).to(where)
    cost = partial(detection_loss, standard_aspect=STANDARD_ASPECT)
    fit(net, partial(scenes.batch, batch), cost, steps=steps)
    onnx.save(to_onnx(PEDESTRIAN, net.weights()), output)
    return net


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="each holds an annotations.json")
    parser.add_argument("-o", "--output", type=Path, default=Path("pedestrian.onnx"))
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--batch", type=int, default=BATCH, help="scenes a step")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: a GPU if there is one")
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    torch.set_num_threads(1)  # more stall on a busy machine
    try:
        train(**vars(parser.parse_args(argv)))
    except BadInput as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
