"""Random numbers and resampling, for whole batches and with no wait for the device."""

import math

import torch
from torch import Tensor


class Dice:
    """Draws of one shape on one device."""

    def __init__(self, device: torch.device, *shape: int) -> None:
        self.device = device
        self.shape = shape

    def uniform(self, low: float, high: float) -> Tensor:
        return torch.empty(self.shape, device=self.device).uniform_(low, high)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def chance(self, probability: float) -> Tensor:
        return self.uniform(0, 1) < probability

    def sign(self, negative: float = 0.5) -> Tensor:
        return 1 - 2 * self.chance(negative).float()

    def index(self, count: int) -> Tensor:
        return torch.randint(count, self.shape, device=self.device)


def smooth_noise(device: torch.device, count: int, side: int, knots: int) -> Tensor:
    """Fields of about unit variance, [count, side, side], with `knots` features a side."""
    coarse = torch.randn(count, 1, knots, knots, device=device)
    return torch.nn.functional.interpolate(coarse, (side, side), mode="bilinear")[:, 0]


def taps(positions: Tensor, length: int, radius: Tensor) -> Tensor:
    """Triangle filters, [n, outputs, length], that read a line at `positions`, [n, outputs].

    An image is scaled, shifted, flipped and anti-aliased as `rows @ image @ columns.mT`.
    """
    centres = torch.arange(length, device=positions.device) + 0.5
    distance = (positions[..., None] - centres).abs() / radius.clamp(min=1)[:, None, None]
    weights = (1 - distance).relu()
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-6)
