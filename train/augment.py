"""Training scenes: four shrunken photos, figures pasted over them, and a poor camera.

Every tensor has a fixed shape and nothing is read back, so a whole step fits in a CUDA graph.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .cutouts import FIGURE_HEIGHT, SPRITE_SIDE, cut_out_people
from .designs import OBJECT_SIDES
from .figures import draw_clutter, draw_walkers
from .photos import EMPTY, IGNORE, OBJECT, PHOTO_SIDE, Album, Photo
from .sampling import Dice, smooth_noise, taps

PANEL = 96
SIDE = 2 * PANEL


class Collages:
    """An endless source of labelled scenes, `SIDE` pixels square, from grey photos alone."""

    photo_share = 0.6
    # Of the panels that are not aimed at an object; the rest show only their backdrop.
    filled_share = 1.0

    def __init__(self, photos: Sequence[Photo], device: torch.device) -> None:
        self.device = device
        self.album = Album(photos, device)

    def batch(self, count: int) -> tuple[Tensor, Tensor]:
        """Pixels in 0..255, [count, 1, SIDE, SIDE], and labels, [count, n, 5]."""
        dice = Dice(self.device, 4 * count)
        panels, labels = self._lay_photos(self._backdrops(dice), dice)
        scenes = panels.view(count, 2, 2, PANEL, PANEL).transpose(2, 3).reshape(count, SIDE, SIDE)
        labels = labels.view(count, 2, 2, -1, 5)
        labels[:, :, 1, :, 0] += PANEL
        labels[:, 1, :, :, 1] += PANEL
        dice = Dice(self.device, count)
        scenes, labels = self._paste(scenes, labels.flatten(1, 3), dice)
        return _film(scenes, dice)[:, None], labels

    def _view(self, index: Tensor, centre: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
        """Panels around `centre`, at `step` source pixels a pixel, mirrored at the photo's edge.

        Also returns how far inside the photo each column and row lies, [n, 2, PANEL].
        """
        line = torch.arange(PANEL, device=self.device) - (PANEL - 1) / 2
        size = self.album.sizes[index][..., None]
        source = centre[..., None] + step[..., None] * line
        mirrored = size - (source.remainder(2 * size) - size).abs()
        radius = step.abs().clamp(min=1)[..., None]
        mirrored = torch.minimum(mirrored, size - radius)
        columns, rows = (taps(mirrored[:, i], PHOTO_SIDE, radius[:, i, 0]) for i in (0, 1))
        margin = torch.minimum(source, size - source) / step.abs()[..., None]
        return rows @ self.album.pixels[index].float() @ columns.mT / 255, margin

    def _anywhere(self, index: Tensor) -> Tensor:
        size = self.album.sizes[index]
        return size * torch.rand_like(size)

    def _backdrops(self, dice: Dice) -> Tensor:
        """Smooth shading, which is sure to hold no object."""
        shading = smooth_noise(self.device, dice.shape[0], PANEL, 6)
        dice = Dice(self.device, len(shading), 1, 1)
        return (dice.uniform(0.2, 0.85) + shading * dice.uniform(0, 0.15)).clamp(0, 1)

    def _paste(self, scenes: Tensor, labels: Tensor, dice: Dice) -> tuple[Tensor, Tensor]:
        return scenes, labels

    def _lay_photos(self, backdrops: Tensor, dice: Dice) -> tuple[Tensor, Tensor]:
        """Blend a photo into each backdrop, mostly scaled and placed to show one of its objects."""
        album = self.album
        aimed = dice.chance(self.photo_share)
        occupied = album.occupied[dice.index(len(album.occupied))]
        index = torch.where(aimed, occupied, dice.index(len(album.pixels)))
        labels = album.labels[index]
        # Small objects are picked less often: enlarging them only adds blur.
        odds = (labels[..., 4] == OBJECT) * labels[..., 2:4].amax(-1).clamp(max=60)
        pick = (odds * torch.rand_like(odds)).argmax(1)
        target = torch.take_along_dim(labels, pick[:, None, None], 1)[:, 0]
        height = dice.log_uniform(*OBJECT_SIDES)
        step = target[:, 2:4].amax(-1) / height
        step = torch.where(aimed, step, dice.log_uniform(0.8, 3.5)).clamp(0.6, 16)
        step = torch.stack([step * dice.sign() / dice.log_uniform(0.85, 1.3), step], -1)
        slack = torch.stack([dice.uniform(-42, 42), dice.uniform(-1, 1) * (54 - height / 2)], -1)
        centre = torch.where(aimed[:, None], target[:, :2] + slack * step, self._anywhere(index))
        view, margin = self._view(index, centre, step)
        fade = (margin / dice.uniform(0.5, 3)[:, None, None]).clamp(0, 1)
        shown = aimed | dice.chance(self.filled_share)
        opacity = fade[:, 1, :, None] * fade[:, 0, None, :] * shown[:, None, None]

        centres = (labels[..., :2] - centre[:, None]) / step[:, None] + PANEL / 2
        sizes = labels[..., 2:4] / step.abs()[:, None]
        inside = (centres + sizes / 2).clamp(0, PANEL) - (centres - sizes / 2).clamp(0, PANEL)
        visible = inside.prod(-1) / (sizes.prod(-1) + 1e-6) * shown[:, None]
        kind = torch.where(visible > 0.6, labels[..., 4], IGNORE)
        kind = torch.where(visible > 0.2, kind, EMPTY)
        labels = torch.cat([centres, sizes, kind[..., None]], -1)
        return torch.lerp(backdrops, view, opacity), labels


class Scenes(Collages):
    """For people: with cut-out and drawn ones pasted in. Some photos must have nobody in them."""

    pastes = 8
    filled_share = 0.5
    upended_share = 0.4
    backdrop_steps = (0.8, 2.8)
    # Of the pasted sprites; clutter makes up the rest.
    cutout_share = 0.4
    walker_share = 0.25

    def __init__(self, photos: Sequence[Photo], device: torch.device, *, drawn: int) -> None:
        super().__init__([photo.in_grey() for photo in photos], device)
        cutouts, walkers = cut_out_people(photos), draw_walkers(drawn, device)
        groups = (cutouts if len(cutouts[0]) else walkers, walkers, draw_clutter(drawn, device))
        self.counts = [len(sprites) for sprites, _ in groups]
        self.sprites = torch.cat([sprites.to(device) for sprites, _ in groups])
        self.widths = torch.cat([widths.to(device) for _, widths in groups])

    def _backdrops(self, dice: Dice) -> Tensor:
        """Views with nobody in them, some flattened to the look of a road or a lawn."""
        index = self.album.deserted[dice.index(len(self.album.deserted))]
        # Upside down, any photo will do: there are far more of those than deserted ones.
        upended = dice.chance(self.upended_share)
        index = torch.where(upended, dice.index(len(self.album.pixels)), index)
        upright = torch.where(upended, -1, dice.sign(0.1))
        step = torch.stack([dice.sign() * dice.log_uniform(0.7, 1.4), upright], -1)
        step = step * dice.log_uniform(*self.backdrop_steps)[:, None]
        # Mirrored at its top or bottom, an upended photo would show people the right way up.
        size = self.album.sizes[index]
        limit = size[:, 1] / PANEL / step[:, 1].abs()
        step = step * torch.where(upended, limit.clamp(max=1), 1)[:, None]
        room = (size - PANEL * step.abs()).relu()
        view, _ = self._view(index, size / 2 + room * (torch.rand_like(room) - 0.5), step)
        dice = Dice(self.device, len(view), 1, 1)
        view = torch.where(dice.chance(0.2), view.mT, view)
        view = torch.where(dice.chance(0.15), 1 - view, view)
        flatness = dice.chance(0.35) * dice.uniform(0.5, 0.97)
        return torch.lerp(view, dice.uniform(0.2, 0.85), flatness)

    def _pick_sprites(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Bent and relit sprites, premultiplied by their opacity; their widths; who is a person."""
        dice = Dice(self.device, count)
        cutouts, walkers, clutter = self.counts
        roll = dice.uniform(0, 1)
        is_person = roll < self.cutout_share + self.walker_share
        index = cutouts + torch.where(is_person, dice.index(walkers), walkers + dice.index(clutter))
        index = torch.where(roll < self.cutout_share, dice.index(cutouts), index)
        grey, opacity = self.sprites[index].unbind(1)
        # Some clutter wears a person's clothes, so that a pasted texture alone means nothing.
        dressed = (~is_person & dice.chance(0.3))[:, None, None]
        grey = torch.where(dressed, self.sprites[dice.index(cutouts), 0].mT, grey)

        dice = Dice(self.device, count, 1, 1)
        line = torch.linspace(-1, 1, SPRITE_SIDE, device=self.device)
        x, y = line[None, None, :], line[None, :, None]
        feet = FIGURE_HEIGHT / SPRITE_SIDE
        grey = grey.clamp(min=1e-3) ** dice.log_uniform(0.6, 1.7) * dice.uniform(0.6, 1.1)
        ground = y - 0.93 * feet
        offset = x - dice.uniform(-0.2, 0.2) + ground * dice.uniform(-1.5, 1.5)
        spot = (offset / dice.uniform(0.15, 0.5)) ** 2 + (ground / dice.uniform(0.04, 0.14)) ** 2
        shadow = (1.5 - 1.5 * spot).clamp(0, 1) * dice.uniform(-0.4, 0.6).relu()
        sprites = torch.stack([grey * opacity, opacity + shadow * (1 - opacity)], 1)

        # From above, legs look short and narrow, and people lean away from the middle of the view.
        tilt = dice.uniform(-0.12, 0.12)
        source_x = x * (1 + y * dice.uniform(-0.05, 0.2)) + tilt * y
        source_y = y - (feet**2 - y**2) * dice.uniform(-0.05, 0.15) - tilt * x
        grid = torch.stack([source_x, source_y], -1)
        sprites = functional.grid_sample(sprites, grid, align_corners=True)
        return sprites, self.widths[index], is_person

    def _paste(self, scenes: Tensor, labels: Tensor, dice: Dice) -> tuple[Tensor, Tensor]:
        """Paste sprites one over another, alone or in groups, and ignore whoever ends up hidden."""
        count = len(scenes)
        sprites, widths, is_person = self._pick_sprites(self.pastes * count)
        dice = Dice(self.device, self.pastes, count)
        height = dice.log_uniform(*OBJECT_SIDES)
        centre = torch.stack([dice.uniform(0, SIDE), dice.uniform(6, SIDE - 6)], -1)
        beside = torch.stack([dice.sign() * dice.uniform(0.1, 0.55), dice.uniform(-0.2, 0.45)], -1)
        joins, taller = dice.chance(0.35), dice.uniform(0.88, 1.14)
        for i in range(1, self.pastes):
            height[i] = torch.where(joins[i], height[i - 1] * taller[i], height[i])
            place = centre[i - 1] + beside[i] * height[i, :, None]
            centre[i] = torch.where(joins[i, :, None], place, centre[i])
        step = FIGURE_HEIGHT / height
        step = torch.stack([step * dice.sign() / dice.log_uniform(0.88, 1.25), step], -1)
        line = torch.arange(SIDE, device=self.device) + 0.5
        source = ((line - centre[..., None]) * step[..., None] + SPRITE_SIDE / 2).flatten(0, 1)
        radius = (step.abs() * dice.uniform(0.7, 1.2)[..., None]).flatten(0, 1)
        columns, rows = (taps(source[:, i], SPRITE_SIDE, radius[:, i])[:, None] for i in (0, 1))
        layers = (rows @ sprites @ columns.mT).view(self.pastes, count, 2, SIDE, SIDE)

        width = widths.view_as(height) / step[..., 0].abs()
        kind = is_person.view_as(height) * float(OBJECT)
        pasted = torch.cat([centre, torch.stack([width, height, kind], -1)], -1)
        first = labels.shape[1]
        labels = torch.cat([labels, pasted.transpose(0, 1)], 1)
        spans = ((line - labels[..., :2, None]).abs() < labels[..., 2:4, None] / 2).float()
        spans = spans / spans.sum(-1, keepdim=True).clamp(min=1)
        hidden = torch.zeros_like(labels[..., 0])
        for i, layer in enumerate(layers):
            grey, opacity = layer.unbind(1)
            scenes = torch.addcmul(grey, scenes, 1 - opacity)
            under = spans[:, : first + i]
            hidden[:, : first + i] += ((under[:, :, 1] @ opacity) * under[:, :, 0]).sum(-1)
        lost = (labels[..., 4] == OBJECT) & (hidden > 0.55)
        labels[..., 4] = torch.where(lost, IGNORE, labels[..., 4])
        return scenes, labels


def _film(scenes: Tensor, dice: Dice) -> Tensor:
    """Blur or sharpen, light unevenly, lose contrast, add noise and round to bytes."""
    count = len(scenes)
    line = (torch.arange(SIDE, device=dice.device) + 0.5).expand(count, -1)
    columns, rows = (taps(line, SIDE, dice.log_uniform(1.1, 2.6)) for _ in range(2))
    dice = Dice(dice.device, count, 1, 1)
    softness = torch.where(dice.chance(0.25), 1.0, dice.uniform(-0.9, 0.4))
    scenes = torch.lerp(scenes, rows @ scenes @ columns.mT, softness)
    scenes = scenes * (1 + smooth_noise(dice.device, count, SIDE, 5) * dice.uniform(0, 0.15))
    scenes = scenes.clamp(1e-3, 1) ** dice.log_uniform(0.7, 1.45)
    contrast = torch.where(dice.chance(0.3), dice.log_uniform(0.2, 0.7), dice.uniform(0.7, 1.25))
    scenes = scenes * contrast + (1 - contrast) * dice.uniform(0, 0.8)
    noise = torch.randn_like(scenes) * dice.log_uniform(0.4, 8) * contrast.sqrt()
    return (255 * scenes + noise).round().clamp(0, 255)
