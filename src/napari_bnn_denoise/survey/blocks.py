"""A window in blocks of the networks' grid, on which the limits to its noise are fitted."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.filters import box, noiseless
from ..model.networks import GRID
from .noise import NoiseLimit
from .windows import Window


class Blocks(NamedTuple):
    """(colours, rows, columns) means around each block of the networks' grid, in the image's units."""

    brightness: np.ndarray
    variance: np.ndarray
    texture: np.ndarray  # the energy in the outer band, over what the noise puts there
    usable: np.ndarray  # false near gaps, clipping and constant patches, which are quieter than the noise

    @classmethod
    def of(cls, window: Window, members: list[int], variance: Tensor, outer: Tensor | None = None) -> "Blocks":
        planes, cleaned = window.seen_as(members), window.cleaned
        values = window.planes.values
        lowest = values.masked_fill(window.planes.valid == 0, torch.inf).amin((2, 3), keepdim=True)
        stuck = (values == lowest) + noiseless(values) + window.pad(cleaned.clipped) + (1 - planes.valid)
        brightness, flawed = _pooled(values) * cleaned.unit + cleaned.offset, _pooled(stuck)
        if members:
            brightness[members], flawed[members] = brightness[members].mean(0), flawed[members].max(0)
        noise = _pooled(variance) + 1e-30
        texture = np.ones_like(noise) if outer is None else _pooled(outer) / noise
        return cls(brightness, noise * cleaned.unit**2, texture, flawed < 0.1)

    def under(self, limits: list[NoiseLimit]) -> np.ndarray:
        """Each colour's limit at each block."""
        return np.stack([limit.at(level) for limit, level in zip(limits, self.brightness, strict=True)])


def by_colour(blocks: list[Blocks]) -> list[list[np.ndarray]]:
    """The brightness, variance and texture of each colour's usable blocks."""
    return [
        [np.concatenate([its[field][colour][its.usable[colour]] for its in blocks]) for field in range(3)]
        for colour in range(len(blocks[0].usable))
    ]


def _pooled(values: Tensor) -> np.ndarray:
    return box(F.avg_pool2d(values, GRID))[:, 0].cpu().numpy().astype(float)
