"""Noise that is shared over many pixels, as in one colour of a colour camera.

S-Net sees too little at once to tell it from faint structure. Where an image has empty places, it can be measured.
"""

import numpy as np
import torch
import torch.nn.functional as F

from ..model.filters import blur, local_mean
from ..model.networks import LAGS, VDN
from ..model.passes import ORIENTATIONS, d_net_pass, examine
from .windows import BLOCK, Window

STRONG = 0.4  # correlation along both axes, from which there may be a long tail
PATCH = 32
EMPTY = 0.025  # of σ²: the structure that the emptiest fifth of the patches may hold
FAR = 3


@torch.no_grad()
def add_long_range(vdn: VDN, windows: list[Window], correlation: np.ndarray) -> np.ndarray:
    """Raise the correlation at all lags by half of what is measured in excess at the longest."""
    strong = correlation[:, :2].min(1) > STRONG
    if not strong.any() or min(min(window.planes.values.shape[2:]) for window in windows) < 2 * PATCH:
        return correlation
    patches = []
    for planes in (window.components for window in windows):
        evidence, variance = examine(vdn, planes, planes.values.new_tensor(correlation))
        estimate, _ = d_net_pass(vdn.d_net, evidence, ORIENTATIONS[0])
        level, sigma = local_mean(planes.values, planes.valid, BLOCK), blur(variance, 8).sqrt()
        noise = (planes.values - level) * planes.valid / sigma
        structure = ((estimate - level) / sigma).square() + 1 - planes.valid
        shared = noise * (noise.roll(FAR, 2) + noise.roll(FAR, 3)) / 2
        patches.append(F.avg_pool2d(torch.cat([structure, noise.square(), shared], 1), PATCH).flatten(2))
    table = torch.cat(patches, 2)
    emptiest = table[:, :1].argsort(2)[..., : max(table.shape[2] // 5, 1)]
    structure, power, shared = table.gather(2, emptiest.expand(-1, 3, -1)).mean(2).T.cpu().numpy()
    excess = shared / (power + 1e-12) - correlation[:, [LAGS.index((0, FAR)), LAGS.index((FAR, 0))]].mean(1)
    return (
        correlation
        + np.nan_to_num(strong * excess.clip(0) / 2 / (1 + np.minimum(structure / EMPTY, 1e3) ** 4))[:, None]
    )
