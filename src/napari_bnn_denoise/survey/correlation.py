"""The noise's correlation as a residual shows it. Where it is faint, that is more exact than S-Net."""

import numpy as np
import torch
from torch import Tensor

from ..model.filters import box
from ..model.networks import LAGS, VDN, Planes, gather
from ..model.passes import ORIENTATIONS, d_net_pass

ALONG = [[index for index, lag in enumerate(LAGS) if not lag[across]] for across in (1, 0)]  # as in `along_axes`
STRONG = 0.1  # from here on, a neighbour gives a hidden pixel away
HARMLESS = 0.008
SIDE = 256


def along_axes(residual: Tensor) -> np.ndarray:
    """With the next three rows, then with the next three columns; to ±0.005 from 256 × 256 pixels.

    The residual's second difference across an axis holds almost no signal, and keeps the correlation along it.
    """
    measured = []
    for axis, across in ((2, 3), (3, 2)):
        noise = residual.diff(2, across)
        noise = noise / (box(box(box(noise.square()))).sqrt() + 0.1 * noise.abs().mean() + 1e-12)
        noise = noise.movedim(axis, 0)
        power = noise.square().mean().clamp_min(1e-12)
        measured.append([float((noise[lag:] * noise[:-lag]).mean() / power) for lag in (1, 2, 3)])
    return np.array(measured)


@torch.no_grad()
def confirmed(vdn: VDN, planes: Planes, variance: Tensor, correlation: np.ndarray) -> np.ndarray:
    """Each colour's faint correlation, as far as the residual bears it out. Streaks, as in fur, feign some."""
    correlation = correlation.copy()
    middle = tuple(slice(start := max(size - SIDE, 0) // 2, start + SIDE) for size in variance.shape[2:])
    for colour, row in enumerate(correlation):
        if not HARMLESS < row.max() < STRONG:
            continue
        values, valid, context, noise = (item[colour, None, :, *middle] for item in (*planes[:3], variance))
        crop = Planes(values, valid, context, planes.counts[colour, None], planes.floor[colour, None])
        estimate, _ = d_net_pass(vdn.d_net, gather(crop, noise, noise.new_tensor(row[None])), ORIENTATIONS[0])
        chance = 1.3 / max(float(valid.sum()), 1) ** 0.5
        for lags, (measured, *_) in zip(ALONG, along_axes((values - estimate) * valid), strict=True):
            row[lags] *= np.clip((measured + chance) / max(row[lags[0]], HARMLESS), 0, 1)
    return correlation
