"""The far end of a plane's spectrum, which noise reaches and texture hardly does."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from ..model.filters import blur, box, corner, fill, local_mean, soften
from ..model.networks import GRID, Planes
from .noise import noise_kernel

CORNER_RESPONSE = (-4 / 3, -4 / 3, 16 / 9, 1 / 3, 1 / 3, 0, 0)  # of a second difference along both axes, at LAGS
SCATTER = 1.15  # allows for chance in the energy of some hundred pixels
LEAST_SHARE = 0.003


def corner_share(planes: Planes, variance: Tensor, correlation: Tensor) -> Tensor:
    """How much of `variance` the corners bear out. Strongly correlated noise leaves too little there to tell."""
    passed = (1 + correlation.clamp_min(0) @ correlation.new_tensor(CORNER_RESPONSE)).view(-1, 1, 1, 1)
    # Pixels count by their σ, or the black field around a spot would speak for it.
    whole, sigma = box(planes.valid) > 0.99, variance.sqrt().clamp_min(1e-15)
    unseen = LEAST_SHARE * blur(sigma, GRID)
    seen = (blur(corner(planes.values).square() / sigma * whole, GRID) + unseen) / (blur(sigma * whole, GRID) + unseen)
    return torch.where(passed > 0.6, (SCATTER * seen / passed).clamp(LEAST_SHARE, 1), 1)


def white_variance(planes: Planes, order: int = 8) -> Tensor:
    """A smooth map from the very corners. The higher the order, the less texture leaks in and the more it scatters."""
    whole = 1 - F.max_pool2d(F.pad(1 - planes.valid, (order // 2,) * 4, value=1), order + 1, 1)
    energy = corner(planes.values, order).square() * whole
    mean = energy.sum((2, 3), keepdim=True) / whole.sum((2, 3), keepdim=True).clamp_min(1)
    return (blur(energy, 2 * GRID) + 0.01 * mean) / (blur(whole, 2 * GRID) + 0.01)


def has_white_noise(planes: Planes, rounding: float) -> bool:
    """Whether the spectrum levels off in its corners, above what rounding adds. That of blurred noise falls on."""
    near, far = (float(white_variance(planes, order).median()) for order in (10, 14))
    return far > 2 * rounding and 0.92 * far < near < 1.12 * far


def is_grain(planes: Planes, rounding: float) -> bool:
    """Whether what looks like blurred noise is most of the picture, and white noise lies under it."""
    values, coarse = (item[planes.valid > 0] for item in (planes.values, local_mean(planes.values, planes.valid, 4)))
    return has_white_noise(planes, rounding) and bool(coarse.var() < 0.5 * (values - coarse).var())


def outer_energy(planes: Planes, correlation: np.ndarray) -> Tensor:
    """At periods of about three pixels, which most optics do not pass; scaled so that noise gives its variance."""
    taps = _outer_band(F.pad(torch.ones(1, 1, 1, 1, dtype=torch.float32), (8,) * 4))[0, 0].numpy()
    responses = [max((taps * ndimage.convolve(taps, noise_kernel(row))).sum(), 1e-4) for row in correlation]
    band = _outer_band(fill(planes.values, planes.valid, torch.zeros_like(planes.values)))
    return band.square_() / band.new_tensor(responses).view(-1, 1, 1, 1)


def _outer_band(values: Tensor) -> Tensor:
    band = soften(values)
    for _ in range(3):
        band = band - soften(band)
    return band
