"""Planes at a fraction of their size, where noise shows that is shared further than S-Net's lags."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.filters import local_mean
from ..model.networks import GRID, VDN, Planes, amplitude_floor
from ..model.passes import s_net_pass
from ..stacks.stack import Region
from .noise import shared_area
from .windows import Window

MOSTLY_KNOWN = 0.6
SPREAD = 0.4  # the least correlation along both axes of noise that may have a long tail
TAIL_FACTOR = 3
MOST_TAIL = 3  # more than this is the picture's texture


class Scale:
    """A coarser grid. It is fixed to the whole plane, so that tiles agree."""

    def __init__(self, whole: Planes, region: Region, factor: int, shift: int = 0) -> None:
        self.factor, self._whole, period = factor, whole, GRID * factor
        top, left = ((cut.start + shift) % period for cut in region[1:])
        rows, columns = whole.values.shape[2:]
        self._padding = (left, -(left + columns) % period, top, -(top + rows) % period)
        self._inside = np.s_[..., top : top + rows, left : left + columns]
        self._known = self._resample(whole.valid)
        self.valid = (self._known > MOSTLY_KNOWN).float()

    def planes(self) -> Planes:
        values, context = self.shrink(torch.cat([self._whole.values, self._whole.context], 1)).tensor_split([1], 1)
        return Planes(values, self.valid, context, self._whole.counts, amplitude_floor(values, self.valid) + 1e-7)

    def shrink(self, image: Tensor) -> Tensor:
        return self._resample(image * self._whole.valid) / self._known.clamp_min(0.1)

    def enlarge(self, image: Tensor, mode: str) -> Tensor:
        return F.interpolate(image, scale_factor=self.factor, mode=mode)[self._inside]

    def _resample(self, image: Tensor) -> Tensor:
        """Plain bins would fold fine noise over the correlated kind, and hide that from S-Net."""
        padded = F.pad(image, self._padding)
        return F.interpolate(padded, [size // self.factor for size in padded.shape[2:]], mode="bicubic", antialias=True)


def noise_tail(vdn: VDN, windows: list[Window], variances: list[np.ndarray], correlation: np.ndarray) -> np.ndarray:
    """For each colour, how many times the noise of a wide area exceeds what `correlation` explains."""
    tails, spread = np.ones(len(correlation)), np.flatnonzero(correlation[:, :2].min(1) > SPREAD)
    if not spread.size:
        return tails
    areas = [_shared_areas(vdn, window, variance) for window, variance in zip(windows, variances, strict=True)]
    for colour in spread:
        if (found := np.concatenate([its[colour] for its in areas])).size:
            # Texture only adds, so the quieter places know best.
            tails[colour] = np.quantile(found, 0.25) / shared_area(correlation[colour])
    return np.where(tails < MOST_TAIL, tails.clip(1), 1)


def _shared_areas(vdn: VDN, window: Window, variance: np.ndarray) -> list[np.ndarray]:
    """For each colour, at many places: the number of pixels that share their noise, as the shrunken plane shows it."""
    scale = Scale(window.planes, window.region, TAIL_FACTOR)
    found, whole = s_net_pass(vdn, scale.planes()), scale.shrink(window.pad(variance / window.cleaned.unit**2))
    ratio = local_mean(found.variance, scale.valid, 4) / local_mean(whole, scale.valid, 4).clamp_min(1e-30)
    each = zip(*(item.cpu().numpy() for item in (ratio, scale.valid, found.correlation)), strict=True)
    return [plane[valid > 0] * TAIL_FACTOR**2 * shared_area(lags) for plane, valid, lags in each]
