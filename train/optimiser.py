"""Muon for the convolutions and Adam for the rest, with a rate that a CUDA graph can follow."""

import torch
from torch import Tensor

from .network import Network

MUON_RATE = 0.01
ADAM_RATE = 0.004
MOMENTUM = 0.95
WEIGHT_DECAY = 0.02


class Optimiser:
    """Steps a network at `pace` times the peak rates; set `pace` in place."""

    def __init__(self, net: Network) -> None:
        device = net.head.weight.device
        self.pace = torch.ones((), device=device)
        self._kernels = [block.conv.weight for block in net.blocks]
        rows = max(len(kernel) for kernel in self._kernels)
        columns = max(kernel[0].numel() for kernel in self._kernels)
        # Padded with zeros to one size, all layers are orthogonalised together.
        self._gradients = torch.zeros(len(self._kernels), rows, columns, device=device)
        self._velocity = torch.zeros_like(self._gradients)
        self._adam_rate = ADAM_RATE * self.pace
        others = [p for p in net.parameters() if all(p is not k for k in self._kernels)]
        on_gpu = device.type == "cuda"
        self._adam = torch.optim.Adam(
            others, self._adam_rate, betas=(0.9, 0.99), capturable=on_gpu, fused=on_gpu
        )

    @torch.no_grad()
    def step(self) -> None:
        self._adam_rate.copy_(ADAM_RATE * self.pace)
        self._adam.step()
        for kernel, padded in zip(self._kernels, self._gradients, strict=True):
            assert kernel.grad is not None
            padded[: len(kernel), : kernel[0].numel()] = kernel.grad.flatten(1)
        self._velocity.lerp_(self._gradients, 1 - MOMENTUM)
        updates = _orthogonalise(self._gradients.lerp(self._velocity, MOMENTUM))
        rate = MUON_RATE * self.pace
        for kernel, padded in zip(self._kernels, updates, strict=True):
            update = padded[: len(kernel), : kernel[0].numel()].reshape(kernel.shape)
            kernel -= rate * torch.add(update, kernel, alpha=WEIGHT_DECAY)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Push every singular value towards 1 with Muon's quintic Newton-Schulz iteration."""
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x
