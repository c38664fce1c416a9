"""The detector's layers and the meaning of its head."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

MEAN = 128.0
STD = 64.0
STRIDE = 8
HEAD = ("score", "dx", "dy", "log_w", "log_h")


@dataclass(frozen=True)
class Layer:
    """One convolution. Pairs are (rows, columns); `pads` is (top, left, bottom, right)."""

    name: str
    channels: int
    kernel: tuple[int, int] = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)
    stride: int = 1
    dilation: tuple[int, int] = (1, 1)


LAYERS = (
    Layer("patch", 80, (16, 16), (4, 4, 4, 4), stride=8),
    Layer("patch_mix", 32),
    Layer("part", 80, (3, 2), (1, 0, 1, 1)),
    Layer("part_mix", 16),
    Layer("body", 32, (5, 3), (2, 1, 2, 1)),
    Layer("body_mix", 32),
)


class Block(nn.Module):
    """Convolution, batch norm and ReLU."""

    def __init__(self, inputs: int, layer: Layer) -> None:
        super().__init__()
        self.layer = layer
        self.conv = nn.Conv2d(
            inputs, layer.channels, layer.kernel, layer.stride, dilation=layer.dilation, bias=False
        )
        self.norm = nn.BatchNorm2d(layer.channels, momentum=0.02)

    def forward(self, x: Tensor) -> Tensor:
        top, left, bottom, right = self.layer.pads
        if any(self.layer.pads):
            x = nn.functional.pad(x, (left, right, top, bottom))
        return torch.relu(self.norm(self.conv(x)))


class Detector(nn.Module):
    """Grey pixels in 0..255, [N, 1, H, W], to raw head values, [N, 5, H/8, W/8]."""

    def __init__(self, layers: Sequence[Layer] = LAYERS) -> None:
        super().__init__()
        inputs = [1, *(layer.channels for layer in layers)]
        self.blocks = [Block(n, layer) for n, layer in zip(inputs, layers, strict=False)]
        self.body = nn.Sequential(*self.blocks)
        self.head = nn.Conv2d(inputs[-1], len(HEAD), 1)
        # Start from "nobody here", with a box of 16x40 pixels.
        nn.init.normal_(self.head.weight, std=0.01)
        self.head.bias = nn.Parameter(torch.tensor([-4.0, 0.0, 0.0, 0.7, 1.6]))

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.body((pixels - MEAN) / STD)
        with torch.autocast(pixels.device.type, enabled=False):
            return self.head(features.float())


def cell_centres(head: Tensor) -> Tensor:
    """The (x, y) of each cell's centre in input pixels, [cells, 2], row by row."""
    rows, columns = (torch.arange(n, device=head.device) for n in head.shape[2:])
    grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
    return (grid.flatten(0, 1) + 0.5) * STRIDE


def decode(head: Tensor) -> tuple[Tensor, Tensor]:
    """Score logits, [N, cells], and boxes as (centre x, centre y, w, h), [N, cells, 4]."""
    cells = head.flatten(2).transpose(1, 2)
    centres = cell_centres(head) + STRIDE * cells[..., 1:3]
    sizes = STRIDE * cells[..., 3:5].clamp(max=5).exp()
    return cells[..., 0], torch.cat([centres, sizes], -1)
