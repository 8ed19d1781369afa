"""The U-Net of the `paper` preset.

The paper's figure of it is not available. These are the layers of Self2Self (Quan et al. 2020),
from which the method descends, with the activations and upsampling that the paper's text gives.
"""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

POOLINGS = 5


def _layers(*widths: int) -> nn.Sequential:
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*(layer for pair in pairs for layer in (nn.Conv2d(*pair, 3, padding=1), nn.LeakyReLU(0.01))))


class PaperNet(nn.Module):
    """Maps (N, colours, H, W) on a scale of 0 to 1 to the same."""

    def __init__(self, colours: int) -> None:
        super().__init__()
        self.colours = colours
        self.down = nn.ModuleList([_layers(colours, 48, 48), *(_layers(48, 48) for _ in range(POOLINGS))])
        self.up = nn.ModuleList(
            [_layers(96, 96, 96), *(_layers(144, 96, 96) for _ in range(POOLINGS - 2)), _layers(96 + colours, 64, 32)]
        )
        self.head = nn.Conv2d(32, colours, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        rows, columns = image.shape[-2:]
        features = F.pad(image, (0, -columns % 2**POOLINGS, 0, -rows % 2**POOLINGS), mode="replicate")
        features = features.contiguous(memory_format=torch.channels_last)
        skips = []
        for level in self.down[:-1]:
            skips.append(features)
            features = F.max_pool2d(level(features), 2)
        features = self.down[-1](features)
        for level in self.up:
            larger = F.interpolate(features, scale_factor=2, mode="bilinear")
            features = level(torch.cat([larger, skips.pop().to(larger.dtype)], 1))
        return self.head(features).float().sigmoid()[..., :rows, :columns]
