"""Second opinions from shrunken planes.

There D-Net sees further, sparse photons add up to a picture, and S-Net finds noise that is shared beyond its lags.
"""

from itertools import cycle, islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.filters import blur, local_mean
from ..model.networks import GRID, VDN, Planes, amplitude_floor, gather
from ..model.passes import ORIENTATIONS, d_net_pass, s_net_pass
from ..survey.noise import shared_area
from ..survey.windows import Window

FACTORS = (3, 2, 4)
ODDS, STEEPNESS = 0.035, 1.3  # for a shrunken plane: ODDS · (its σ² over its error's variance) ** STEEPNESS
CORRELATED = 3  # what the log odds gain for each unit of correlation along both axes
MOSTLY_KNOWN = 0.6


def blend_scales(vdn: VDN, window: Window, mean: Tensor, noise: Tensor, correlation: np.ndarray, samples: int) -> Tensor:
    """`mean` takes on what shrunken planes show, the more so where those are smooth."""
    count = max(samples * len(FACTORS) // len(ORIENTATIONS), 1)
    areas = mean.new_tensor([shared_area(row) for row in correlation]).view(-1, 1, 1, 1)
    prior = mean.new_tensor(ODDS / count * np.exp(CORRELATED * correlation[:, :2].min(1).clip(0, 1))).view_as(areas)
    change, total = torch.zeros_like(mean), torch.ones_like(mean)
    for number, factor in enumerate(islice(cycle(FACTORS), count)):
        scale = _Scale(window, factor, shift=number)
        most = noise * (areas / factor**2).clamp_max(1)
        difference, smoothness = _second_opinion(vdn, scale, mean, most, number)
        odds = scale.enlarge(prior * smoothness**STEEPNESS, "bilinear")
        change += odds * scale.enlarge(difference, "bicubic")
        total += odds
    return mean + change / total


class _Scale:
    """A coarser grid. It is fixed to the whole plane, so that tiles agree."""

    def __init__(self, window: Window, factor: int, shift: int) -> None:
        self.planes, self.factor, period = window.components, factor, GRID * factor
        self.top, self.left = ((cut.start + shift) % period for cut in window.region[1:])
        self.rows, self.columns = self.planes.values.shape[2:]
        self.padding = (self.left, -(self.left + self.columns) % period, self.top, -(self.top + self.rows) % period)
        self.known = self._resample(self.planes.valid)

    def shrink(self, image: Tensor) -> Tensor:
        return self._resample(image * self.planes.valid) / self.known.clamp_min(0.1)

    def enlarge(self, image: Tensor, mode: str) -> Tensor:
        whole = F.interpolate(image, scale_factor=self.factor, mode=mode)
        return whole[..., self.top : self.top + self.rows, self.left : self.left + self.columns]

    def _resample(self, image: Tensor) -> Tensor:
        """Plain bins would fold fine noise over the correlated kind, and hide that from S-Net."""
        padded = F.pad(image, self.padding)
        return F.interpolate(padded, [size // self.factor for size in padded.shape[2:]], mode="bicubic", antialias=True)


def _second_opinion(vdn: VDN, scale: _Scale, mean: Tensor, most: Tensor, number: int) -> tuple[Tensor, Tensor]:
    """How its estimate differs from `mean`, and σ² over its error's variance.

    Shrinking makes texture look like noise, so σ² is held to the `most` that the whole plane's could give.
    """
    values, context = scale.shrink(torch.cat([scale.planes.values, scale.planes.context], 1)).tensor_split([1], 1)
    valid = (scale.known > MOSTLY_KNOWN).float()
    planes = Planes(values, valid, context, scale.planes.counts, amplitude_floor(values, valid) + 1e-7)
    found = s_net_pass(vdn, planes)
    allowed, estimated = (local_mean(item, valid, 4) for item in (scale.shrink(most).clamp_min(0), found.variance))
    noise = found.variance * (allowed / estimated.clamp_min(1e-30)).clamp(1e-3, 1)
    evidence = gather(planes, noise, found.correlation)
    estimate, error = d_net_pass(vdn.d_net, evidence, ORIENTATIONS[number % len(ORIENTATIONS)])
    smoothness = blur(noise * valid, 2) / blur(error * valid, 2).clamp_min(1e-30)
    return (estimate - scale.shrink(mean)) * valid, smoothness
