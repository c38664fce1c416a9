"""Drawn walkers and street clutter, both made of shaded capsules.

Photos of people are nearly all taken at eye level and from the front. At 30 pixels tall a jointed
figure is close enough to a person to supply the missing strides and high views, and clutter drawn
the same way keeps the drawing style from meaning "person".
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .cutouts import FIGURE_HEIGHT, SPRITE_SIDE
from .sampling import Dice, smooth_noise


class Capsule(NamedTuple):
    """A tapered rod, one for each figure. Ends are [n, 3]: right, up and forward, in metres."""

    start: Tensor
    end: Tensor
    start_radius: Tensor
    end_radius: Tensor
    grey: Tensor


def draw_walkers(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Sprites and box widths of people in mid-stride, from any side and up to 50 degrees above."""
    dice = Dice(device, count)
    return _render(_walker(dice), dice)


def draw_clutter(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Sprites and box widths of posts, signs, bins, tripods and heaps."""
    dice = Dice(device, count)
    base, spread, thickest = _cloth(dice), dice.log_uniform(0.02, 0.6), dice.log_uniform(0.03, 0.35)

    def somewhere(up: Tensor) -> Tensor:
        return _point(spread * dice.uniform(-1, 1), up, spread * dice.uniform(-1, 1))

    apex = somewhere(dice.uniform(1.2, 1.8))
    capsules = []
    for i in range(6):
        start = torch.where(dice.chance(0.5)[:, None], apex, somewhere(dice.uniform(0.3, 1.8)))
        end = somewhere(dice.uniform(0, 1.6) * dice.chance(0.5))
        radius = thickest * dice.uniform(0.25, 1) * dice.chance(0.6 if i else 1)
        grey = torch.where(dice.chance(0.6), base, dice.uniform(0, 1))
        if not i:
            start, end = apex, somewhere(dice.uniform(0, 0.1))
        capsules.append(Capsule(start, end, radius, radius * dice.log_uniform(0.6, 2), grey))
    return _render(capsules, dice)


def _point(right: Tensor | float, up: Tensor | float, forward: Tensor) -> Tensor:
    zero = torch.zeros_like(forward)
    return torch.stack([zero + right, zero + up, forward], -1)


def _limb(length: float, swing: Tensor, splay: Tensor) -> Tensor:
    """From a joint to the next one down, `swing` radians forward of the vertical."""
    return length * _point(splay, -swing.cos(), swing.sin())


def _cloth(dice: Dice) -> Tensor:
    return torch.where(dice.chance(0.45), dice.uniform(0.02, 0.25), dice.uniform(0.05, 0.95))


def _walker(dice: Dice) -> list[Capsule]:
    girth, coat = dice.uniform(0.85, 1.3), dice.uniform(1, 1.25)
    phase, stride = dice.uniform(0, 2 * math.pi), dice.uniform(-0.1, 0.6).clamp(0.03, 0.48)
    top, trousers, shoes = _cloth(dice), _cloth(dice) * dice.uniform(0.5, 1), _cloth(dice)
    skin, hair = dice.uniform(0.25, 0.8), dice.log_uniform(0.03, 0.6)
    forearm = torch.where(dice.chance(0.25), skin, top)
    shin = torch.where(dice.chance(0.15), skin, trousers)
    lean, hem = dice.uniform(-0.03, 0.1), 0.98 - 0.4 * dice.uniform(0, 1) ** 3
    neck = _point(dice.uniform(-0.03, 0.03), 1.48, lean)
    head = neck + _point(0, dice.uniform(0.12, 0.17), dice.uniform(0, 0.06))
    skull = dice.uniform(0.088, 0.11)
    nape = _point(0, dice.uniform(-0.15, 0.2).clamp(max=0.02), -0.4 * skull)
    capsules = [
        Capsule(neck, head, 0.55 * skull, 0.55 * skull, skin),
        Capsule(head, head + _point(0, -0.05, 0.2 * skull), 0.9 * skull, 0.75 * skull, skin),
        Capsule(head + _point(0, 0.03, -0.15 * skull), head + nape, skull, 0.9 * skull, hair),
    ]
    for side in (-1, 1):
        swing = side * stride * phase.sin()
        bend = stride * (0.3 + 1.7 * (side * (phase + 0.5).cos()).relu())
        splay = side * dice.uniform(-0.04, 0.09)
        hip = _point(side * 0.08 * girth, 0.92, 0 * lean)
        knee = hip + _limb(0.43, swing + 0.25 * stride, splay)
        ankle = knee + _limb(0.43, swing + 0.25 * stride - bend, splay)
        toe = ankle + _limb(0.15, 1.4 + swing - 0.6 * bend, splay)
        shoulder = neck + _point(side * 0.17 * girth, -0.07, 0 * lean)
        arm_swing = dice.uniform(-0.15, 0.15) - swing * dice.uniform(0, 1.1)
        elbow = shoulder + _limb(0.29, arm_swing, side * dice.uniform(0.05, 0.3))
        elbow_bend = dice.log_uniform(0.1, 2)
        wrist = elbow + _limb(0.27, arm_swing + elbow_bend, side * dice.uniform(-0.3, 0.15))
        chest = neck + _point(side * 0.06 * girth, -0.13, 0 * lean)
        waist = _point(side * 0.06 * girth, hem, 0 * lean)
        bulk = girth * coat
        capsules += [
            Capsule(hip, knee, 0.092 * girth, 0.065 * girth, trousers),
            Capsule(knee, ankle, 0.064 * girth, 0.048 * girth, shin),
            Capsule(ankle, toe, 0.48 * skull, 0.38 * skull, shoes),
            Capsule(chest, waist, 0.11 * bulk, 0.11 * bulk, top),
            Capsule(shoulder, elbow, 0.052 * bulk, 0.044 * bulk, top),
            Capsule(elbow, wrist, 0.042 * bulk, 0.033 * bulk, forearm),
            Capsule(wrist, wrist + 0.2 * (wrist - elbow), 0.36 * skull, 0.3 * skull, skin),
        ]
    on_back = dice.chance(0.6)[:, None]
    bag = torch.where(on_back, neck + _point(0, -0.2, lean - 0.2), wrist)
    size = dice.uniform(0.07, 0.15) * dice.chance(0.3)
    return [*capsules, Capsule(bag, bag + _point(0, -0.2, 0 * lean), size, size, _cloth(dice))]


def _render(capsules: list[Capsule], dice: Dice) -> tuple[Tensor, Tensor]:
    """View each figure from a random side and height, and fit it to a sprite."""
    yaw, pitch = dice.uniform(0, 2 * math.pi), dice.uniform(0, math.radians(50))
    right = _point(yaw.cos(), 0, yaw.sin())
    down = _point(-yaw.sin() * pitch.sin(), -pitch.cos(), yaw.cos() * pitch.sin())
    near = _point(-yaw.sin() * pitch.cos(), pitch.sin(), yaw.cos() * pitch.cos())
    ends = torch.stack([torch.stack(c[:2]) for c in capsules])
    ends = torch.einsum("cenk,nkj->cenj", ends, torch.stack([right, down, near], -1))
    radii = torch.stack([torch.stack(c[2:4]) for c in capsules])[..., None]
    reach = torch.where(radii > 0, radii, -math.inf)
    low, high = (ends - reach).amin((0, 1)), (ends + reach).amax((0, 1))
    # Labelled boxes leave a little room around a person.
    scale = 0.97 * FIGURE_HEIGHT / (high - low)[:, 1:2]
    ends, radii = (ends - (low + high) / 2) * scale, radii * scale

    count = len(yaw)
    line = torch.arange(SPRITE_SIDE, device=dice.device) - (SPRITE_SIDE - 1) / 2
    pixel = torch.stack(torch.meshgrid(line, line, indexing="xy"), -1).flatten(0, 1)
    light = torch.stack([dice.uniform(-0.35, 0.35), dice.uniform(-0.35, 0)], -1)[:, None]
    grey = torch.zeros(count, len(pixel), device=dice.device)
    depth = torch.full_like(grey, -math.inf)
    for (start, end), (first, last), capsule in zip(ends, radii, capsules, strict=True):
        offset, axis = pixel - start[:, None, :2], (end - start)[:, None, :2]
        along = ((offset * axis).sum(-1) / (axis.square().sum(-1) + 1e-6)).clamp(0, 1)
        radius = torch.lerp(first, last, along)
        across = (offset - along[..., None] * axis) / (radius[..., None] + 1e-6)
        bulge = (1 - across.square().sum(-1)).relu().sqrt()
        surface = torch.lerp(start[:, 2:], end[:, 2:], along) + radius * bulge
        seen = (bulge > 0) & (surface > depth)
        shade = 0.8 + 0.2 * bulge + (across * light).sum(-1)
        grey = torch.where(seen, capsule.grey[:, None] * shade, grey)
        depth = torch.where(seen, surface, depth)

    grey = grey.view(count, SPRITE_SIDE, SPRITE_SIDE)
    for knots in (10, 28):
        folds = smooth_noise(dice.device, count, SPRITE_SIDE, knots)
        grey = grey + (grey + 0.15) * folds * dice.log_uniform(0.02, 0.3)[:, None, None]
    sprites = torch.stack([grey.clamp(0, 1), depth.isfinite().view_as(grey).float()], 1)
    return sprites, ((high - low)[:, 0] * scale[:, 0] / 0.97).clamp(max=SPRITE_SIDE)
