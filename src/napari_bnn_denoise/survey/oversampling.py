"""Finds noise that enlarging or blurring has spread so far that S-Net takes it for the picture."""

import numpy as np
import torch

from ..model.filters import corner, fine_band
from .blocks import Blocks
from .noise import NoiseLine
from .spectrum import has_white_noise
from .windows import Window

SMOOTH = 0.05  # of the finest band's energy: with more in the spectrum's corners, S-Net finds the noise
EMPTY = 0.006  # of the halved planes' σ²: the most that the corners may hold
MISSED = 1.5  # halving cannot raise the noise, so one that raises σ² this much has found more of it
CONTRAST = 3  # times σ, from the darkest places to the brightest


def corner_energy(windows: list[Window], binning: int) -> float:
    """What is typical of the spectrum's corners, less rounding; infinite unless that is little and not white noise.

    White noise was added after any blur, so whatever is coarser than it belongs to the specimen.
    """
    energies = []
    for window in windows:
        planes, rounding = window.planes, window.rounding * binning**2
        fine, corners = (
            _typical(window, band.square()) - rounding for band in (fine_band(planes.values), corner(planes.values))
        )
        if np.isnan(fine):
            continue
        if not corners < SMOOTH * fine or has_white_noise(planes, rounding + 1e-6 * fine):
            return np.inf
        energies.append(corners * window.cleaned.unit**2)
    return max(energies, default=np.inf)


def reveals_noise(whole: list[NoiseLine], halved: list[NoiseLine], corners: float) -> bool:
    """Whether the halved planes show far more noise at every brightness, and a picture that stands clear of it.

    A grainy specimen has a smoother background, or is all that there is to see.
    """
    lines = [(missed, found) for missed, found in zip(whole, halved, strict=True) if found.variance]
    return (
        any(np.ptp(found.brightness) ** 2 > CONTRAST**2 * np.mean(found.variance) for _, found in lines)
        and all(
            min(found.variance / missed.at(np.array(found.brightness)).clip(1e-300)) > MISSED for missed, found in lines
        )
        and bool(corners < EMPTY * np.median([found.variance for _, found in lines]))
    )


def _typical(window: Window, energy: torch.Tensor) -> float:
    """The median over blocks, which labels and gaps do not move; NaN if there is nothing else."""
    blocks = Blocks.of(window, [], energy)
    return float(np.median(blocks.variance[blocks.usable])) / window.cleaned.unit**2 if blocks.usable.any() else np.nan
