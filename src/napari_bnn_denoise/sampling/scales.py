"""Second opinions from shrunken planes.

There D-Net sees further, sparse photons add up to a picture, and S-Net finds noise that is shared beyond its lags.
But small spots and grain look like noise, so an opinion counts only where it is close to the first estimate.
"""

import numpy as np
import torch
from torch import Tensor

from ..model.filters import blur, fill, fine_band, local_mean, stays_under
from ..model.networks import GRID, VDN, Planes, gather
from ..model.passes import ORIENTATIONS, d_net_pass, s_net_pass
from ..survey.channel import Channel
from ..survey.noise import shared_area
from ..survey.shrinking import Scale
from ..survey.windows import Window
from .finishing import photon_height

FACTORS = (3, 2, 4)  # one pass at each for every eight at full size
ODDS = 0.1  # for an opinion, times its σ² over its error's variance
MOST_ODDS = 0.7  # with more, faint spots lose flux
SPOT = 4  # times the usual energy of the first estimate's detail: a bump that halves that limit
SPARSE = 0.03  # photons a pixel, under which the limit rises
CLOSE = 0.06  # of the shrunken plane's σ²: a squared difference that halves the odds
DOUBT = 3  # noise that is correlated along both axes may be exp(DOUBT · correlation) times as loud at coarse scales
SHRUNKEN_CORRELATION = 0.2  # the most that shrinking adds


def blend_scales(vdn: VDN, channel: Channel, window: Window, mean: Tensor, noise: Tensor, samples: int) -> Tensor:
    """`mean` takes on what shrunken planes show, the more so where those are smooth."""
    correlation = channel.component_noise.correlation
    area, doubt, most_correlation = mean.new_tensor(
        [
            (shared_area(row), np.exp(DOUBT * max(row[:2].min(), 0)), max(*row[:2], 0) + SHRUNKEN_CORRELATION)
            for row in correlation
        ]
    ).T[..., None, None, None]
    count = max(samples * len(FACTORS) // len(ORIENTATIONS), 1)
    change, total = torch.zeros_like(mean), torch.ones_like(mean)
    for number in range(count):
        scale = Scale(window.components, window.region, FACTORS[number % len(FACTORS)], shift=number)
        own = scale.shrink(noise).clamp_min(1e-30)
        loudest = doubt * (area / scale.factor**2).clamp_max(1) * own
        estimate, smoothness = _second_opinion(vdn, scale.planes(), loudest, most_correlation[:, 0, 0], number)
        first = scale.shrink(mean)
        difference = (estimate - first) * scale.valid
        close = stays_under(difference.square(), CLOSE * blur(loudest, 2))
        sparseness = SPARSE * photon_height(window, channel) ** 2 / blur(own, 4)
        most_odds = MOST_ODDS * (_spotless(first, scale.valid) + sparseness.square())
        odds = doubt * close * torch.minimum(ODDS * smoothness, most_odds)
        odds = scale.enlarge(odds / count, "bilinear")
        change += odds * scale.enlarge(difference, "bicubic")
        total += odds
    return mean + change / total


def _spotless(estimate: Tensor, valid: Tensor) -> Tensor:
    """1, but near 0 at a bright bump that stands out from the ripples around it."""
    detail = fine_band(fill(estimate, valid, local_mean(estimate, valid, 2))) * valid
    return stays_under(detail.clamp_min(0).square(), SPOT * local_mean(detail.square(), valid, GRID))


def _second_opinion(
    vdn: VDN, planes: Planes, loudest: Tensor, most_correlation: Tensor, number: int
) -> tuple[Tensor, Tensor]:
    """An estimate, and σ² over its error's variance. S-Net is held to what the noise at full size can explain."""
    found = s_net_pass(vdn, planes)
    allowed, estimated = (local_mean(item, planes.valid, 4) for item in (loudest, found.variance))
    noise = found.variance * (allowed / estimated.clamp_min(1e-30)).clamp(1e-3, 1)
    correlation = found.correlation
    correlation = correlation * most_correlation / correlation[:, :2].amax(1, keepdim=True).maximum(most_correlation)
    evidence = gather(planes, noise, correlation)
    estimate, error = d_net_pass(vdn.d_net, evidence, ORIENTATIONS[number % len(ORIENTATIONS)])
    return estimate, blur(noise * planes.valid, 2) / blur(error * planes.valid, 2).clamp_min(1e-30)
