"""A design in PyTorch, and the meaning of a detector's head."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .designs import MEAN, STD, STRIDE, Design, Layer, Weights


class Block(nn.Module):
    """Convolution, batch norm and ReLU."""

    def __init__(self, inputs: int, layer: Layer) -> None:
        super().__init__()
        self.layer = layer
        self.conv = nn.Conv2d(inputs, layer.channels, layer.kernel, layer.stride, bias=False)
        self.norm = nn.BatchNorm2d(layer.channels, momentum=0.02)

    def padded(self, x: Tensor) -> Tensor:
        top, left, bottom, right = self.layer.pads
        return functional.pad(x, (left, right, top, bottom)) if any(self.layer.pads) else x

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(self.padded(x)))
        return torch.relu(functional.max_pool2d(x, 2) if self.layer.pooled else x)


class Network(nn.Module):
    """Pixels in 0..255, [N, C, H, W], to logits, [N, classes], or a head, [N, 5, H/8, W/8]."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        *layers, (features, head) = design.with_inputs()
        self.blocks = [Block(inputs, layer) for inputs, layer in layers]
        self.body = nn.Sequential(*self.blocks)
        self.head = nn.Conv2d(features, head.channels, 1)
        if not design.classes:
            # Start from "nobody here", with a box of 16x40 pixels.
            nn.init.normal_(self.head.weight, std=0.01)
            self.head.bias = nn.Parameter(torch.tensor([-4.0, 0.0, 0.0, 0.7, 1.6]))

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.body((pixels - MEAN) / STD)
        with torch.autocast(pixels.device.type, enabled=False):
            head = self.head(features.float())
        return head.mean((2, 3)) if self.design.classes else head

    @torch.no_grad()
    def weights(self) -> Weights:
        """With batch norm folded into the convolutions."""
        pairs = []
        for block in self.blocks:
            norm = block.norm
            assert norm.running_mean is not None and norm.running_var is not None
            gain = norm.weight / (norm.running_var + norm.eps).sqrt()
            kernel = block.conv.weight * gain[:, None, None, None]
            pairs.append((kernel, norm.bias - gain * norm.running_mean))
        assert self.head.bias is not None
        pairs.append((self.head.weight.detach(), self.head.bias.detach()))
        return [(kernel.cpu().numpy(), bias.cpu().numpy()) for kernel, bias in pairs]

    @torch.no_grad()
    def adopt(self, weights: Weights, pixels: Tensor) -> None:
        """Start as the detector with those weights. Narrower layers keep what matters most.

        Each batch norm is set to give the mean and spread that the original has on `pixels`.
        """
        pairs = [(torch.from_numpy(kernel), torch.from_numpy(bias)) for kernel, bias in weights]
        original, kept = (pixels - MEAN) / STD, torch.arange(pixels.shape[1])
        for block, (kernel, bias), (reader, _) in zip(self.blocks, pairs, pairs[1:], strict=False):
            sums = functional.conv2d(block.padded(original), kernel, bias, block.layer.stride)
            original = sums.relu()
            influence = original.std((0, 2, 3)) * reader.square().sum((0, 2, 3)).sqrt()
            read, kept = kept, influence.topk(block.layer.channels).indices
            # The optimiser's steps suit filters of unit length, and batch norm undoes the scaling.
            filters = kernel[kept][:, read]
            block.conv.weight.copy_(functional.normalize(filters.flatten(1)).view_as(filters))
            block.norm.weight.copy_(sums.std((0, 2, 3))[kept])
            block.norm.bias.copy_(sums.mean((0, 2, 3))[kept])
        assert self.head.bias is not None
        kernel, bias = pairs[-1]
        means = original.mean((0, 2, 3)).index_fill(0, kept, 0)
        self.head.weight.copy_(kernel[:, kept])
        self.head.bias.copy_(bias + kernel.flatten(1) @ means)
        torch.optim.swa_utils.update_bn([pixels], self)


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
