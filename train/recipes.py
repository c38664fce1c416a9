"""How `cnnc train` trains each kind of design: on the CPU, with one thread."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cnnc.compiler.maps import Map
from cnnc.runtime import stretching

from .augment import Collages
from .checks import read_picture
from .datasets import Example
from .designs import Design, Weights
from .fitting import fit
from .loss import detection_loss
from .network import Network
from .photos import read_photo
from .sampling import Dice

_IMAGES_A_STEP, _EPOCHS, _CLASSIFIER_STEPS = 64, 12, (600, 6000)
_SCENES_A_STEP, _SCRATCH_STEPS, _TUNING_STEPS = 6, 5000, 1500
_TUNING_PACE = 0.15
_SCENES_TO_ADOPT_BY = 32

log = logging.getLogger(__name__)


def learn(
    design: Design, examples: Sequence[Example], steps: int | None, start: Weights | None
) -> Weights:
    """`start` is a detector's weights to fine-tune. The same data gives the same result."""
    threads = torch.get_num_threads()
    # These steps are small, and on a busy machine threads spend minutes waiting for each other.
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            net = Network(design)
            log.info("reading %d images", len(examples))
            if design.classes:
                _classify(net, examples, steps)
            else:
                _detect(net, examples, steps, start)
            return net.weights()
    finally:
        torch.set_num_threads(threads)


def _classify(net: Network, examples: Sequence[Example], steps: int | None) -> None:
    channels, height, width = net.design.shape
    map = Map("image", height, width, channels)
    images = np.array([stretching.fit(read_picture(x), map, bgr=False) for x in examples])
    pixels = torch.from_numpy(images).permute(0, 3, 1, 2)
    labels = torch.tensor([example.label for example in examples])
    odds = labels.bincount()[labels] ** -0.5

    def batch() -> tuple[Tensor, Tensor]:
        chosen = odds.multinomial(_IMAGES_A_STEP, replacement=True)
        return _jitter(pixels[chosen].float()), labels[chosen]

    steps = steps or int(np.clip(_EPOCHS * len(examples) // _IMAGES_A_STEP, *_CLASSIFIER_STEPS))
    fit(net, batch, partial(functional.cross_entropy, label_smoothing=0.05), steps=steps)


def _jitter(pixels: Tensor) -> Tensor:
    """Turn, zoom, shift and relight a little. Never mirror: that changes a digit or an arrow."""
    dice = Dice(pixels.device, len(pixels))
    angle, zoom = dice.uniform(-0.15, 0.15), dice.log_uniform(0.9, 1.1)
    cos, sin, aspect = zoom * angle.cos(), zoom * angle.sin(), pixels.shape[2] / pixels.shape[3]
    rows = [cos, -sin * aspect, dice.uniform(-0.15, 0.15)]
    rows += [sin / aspect, cos, dice.uniform(-0.15, 0.15)]
    grid = functional.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(pixels.shape), False)
    moved = functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False)
    # Some stay as they are, since resampling blurs.
    dice = Dice(pixels.device, len(pixels), 1, 1, 1)
    moved = (moved * dice.log_uniform(0.85, 1.15) + dice.uniform(-10, 10)).clamp(0, 255)
    return torch.where(dice.chance(0.25), pixels, moved)


def _detect(
    net: Network, examples: Sequence[Example], steps: int | None, start: Weights | None
) -> None:
    _, height, width = net.design.shape
    photos = [read_photo(example, aspect=width / height).in_grey() for example in examples]
    scenes = Collages(photos, torch.device("cpu"))
    if start:
        net.adopt(start, scenes.batch(_SCENES_TO_ADOPT_BY)[0])
    fit(
        net,
        partial(scenes.batch, _SCENES_A_STEP),
        detection_loss,
        steps=steps or (_TUNING_STEPS if start else _SCRATCH_STEPS),
        pace=_TUNING_PACE if start else 1,
    )
