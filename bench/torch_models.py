"""Well-known networks as PyTorch exports them. Needs torchvision, onnxscript and safetensors."""

from collections.abc import Callable
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torchvision import models


class UNet(nn.Module):
    """One level goes up by a transposed convolution, and one by each kind of bilinear Resize."""

    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            convolutions = (nn.Conv2d(n, outputs, 3, padding=1) for n in (inputs, outputs))
            parts = [(conv, nn.BatchNorm2d(outputs), nn.ReLU()) for conv in convolutions]
            return nn.Sequential(*parts[0], *parts[1])

        self.down = nn.ModuleList(map(block, (3, 16, 32, 64), (16, 32, 64, 128)))
        self.up = nn.ModuleList(map(block, (128, 96, 48), (64, 32, 16)))
        bilinear = (nn.Upsample(None, 2, "bilinear", corners) for corners in (True, False))
        self.enlarge = nn.ModuleList([nn.ConvTranspose2d(128, 64, 2, 2), *bilinear])
        self.classes = nn.Conv2d(16, 4, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        levels = [self.down[0](x)]
        for block in self.down[1:]:
            levels.append(block(nn.functional.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            x = block(torch.cat([levels.pop(), enlarge(x)], 1))
        return self.classes(x)


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "mobilenet_v2": models.mobilenet_v2,
    "efficientnet_b0": models.efficientnet_b0,
    "resnext50": models.resnext50_32x4d,
    "unet": UNet,
}


def export_random(name: str, images: torch.Tensor, path: Path, *, dynamo: bool) -> None:
    """The norms take their statistics from ``images``. Left as they start, the signal dies out."""
    torch.manual_seed(0)
    network = NETWORKS[name]().eval()
    for norm in (module for module in network.modules() if isinstance(module, nn.BatchNorm2d)):
        norm.train().momentum = 1
        # Gains under one keep an untrained network from being chaotic.
        nn.init.uniform_(norm.weight, 0.2, 0.6)
        nn.init.normal_(norm.bias, 0.3, 0.2)
    with torch.no_grad():
        network(images)
    torch.onnx.export(network.eval(), (images[:1],), path, dynamo=dynamo, verbose=False)


def export_resnet18(path: Path) -> None:
    network = models.resnet18()
    network.load_state_dict(
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    torch.onnx.export(network.eval(), (torch.zeros(1, 3, 224, 224),), path, dynamo=False)
