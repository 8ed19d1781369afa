"""Tells noise from fine texture. S-Net sees one place at a time, and there the two can look alike."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.filters import box, enlarge
from ..model.networks import GRID, VDN, Evidence, Noise, Planes, gather
from ..model.passes import s_net_pass
from .noise import NoiseLimit, fit_noise_limit
from .spectrum import corner, corner_share, is_grain, outer_energy, white_variance
from .windows import Window

FLAT = 1.2  # times the energy that noise alone puts in the outer band
LOUD = 2  # times the quietest places of the same brightness; louder ones have little say in the correlation
BLURRED = 0.7  # more correlation along both axes than demosaicing or registration leave
LEAST_MARGIN = 1.3


class Reading(NamedTuple):
    evidence: Evidence
    variance: Tensor  # σ²
    share: Tensor  # σ² over S-Net's estimate of it


class NoiseProfile(NamedTuple):
    """What a whole channel shows of the noise in its colours, or in the components that `members` are mixed into."""

    members: list[int]
    correlation: np.ndarray  # (colours, LAGS)
    limits: list[NoiseLimit]
    slack: float = 1  # how many times louder than its bounds suggest the noise is expected to be
    grainy: bool = False  # whether what S-Net takes for blurred noise is the specimen, over fainter white noise

    def read(self, vdn: VDN, window: Window) -> Reading:
        planes = _planes(window, self.members)
        found = s_net_pass(vdn, planes).variance
        correlation = found.new_tensor(self.correlation)
        if self.grainy:
            share = (white_variance(planes) / found).clamp(1e-9, 1)
        else:
            share = corner_share(planes, found, correlation, self.slack)
        share = share * self._share(window, _Blocks.of(window, self.members, found * share, self.correlation))
        return Reading(gather(planes, found * share, correlation), found * share, share)

    def _share(self, window: Window, blocks: "_Blocks") -> Tensor:
        """Noise above the limit is believed unless texture reaches the outer band, and then in proportion."""
        limit = np.stack([limit.at(level) for limit, level in zip(self.limits, blocks.brightness, strict=True)])
        share = np.maximum(limit / blocks.variance, 2 - blocks.texture).clip(1e-3, 1)
        return enlarge(window.planes.values.new_tensor(share[:, None]), GRID)


def profile_noise(
    vdn: VDN, windows: list[Window], members: list[int], slack: float = 1
) -> tuple[NoiseProfile, list[np.ndarray]]:
    """Also returns each window's σ², in the image's units.

    Texture only ever adds to S-Net's estimate, so the quietest places of each brightness know best.
    """
    noises = [s_net_pass(vdn, _planes(window, members)) for window in windows]
    correlation = _vote(windows, members, noises, LOUD * slack)
    if correlation[:, :2].min() > BLURRED and all(is_grain(_planes(item, members), _step(item)) for item in windows):
        profile = NoiseProfile(members, 0 * correlation, [NoiseLimit()] * len(correlation), grainy=True)
        return profile, [window.variance(profile.read(vdn, window).variance) for window in windows]
    variances = [
        found * corner_share(_planes(window, members), found, found.new_tensor(correlation), slack)
        for window, found in zip(windows, (noise.variance for noise in noises), strict=True)
    ]
    blocks = [_Blocks.of(window, members, item, correlation) for window, item in zip(windows, variances, strict=True)]
    profile = NoiseProfile(members, correlation, [_limit(*colour).times(slack) for colour in _by_colour(blocks)], slack)
    return profile, [
        window.variance(variance * profile._share(window, its))
        for window, variance, its in zip(windows, variances, blocks, strict=True)
    ]


class _Blocks(NamedTuple):
    """(colours, rows, columns) means around each block of the networks' grid, in the image's units."""

    brightness: np.ndarray
    variance: np.ndarray
    texture: np.ndarray  # the energy in the outer band, over what the noise puts there
    usable: np.ndarray  # false near gaps, clipping and constant patches, which are quieter than the noise

    @classmethod
    def of(cls, window: Window, members: list[int], variance: Tensor, correlation: np.ndarray) -> "_Blocks":
        planes, cleaned = _planes(window, members), window.cleaned
        values = window.planes.values
        lowest = values.masked_fill(window.planes.valid == 0, torch.inf).amin((2, 3), keepdim=True)
        constant = box((corner(values) == 0).float()).floor()
        stuck = (values == lowest) + constant + window.pad(cleaned.clipped) + (1 - planes.valid)
        brightness, flawed = _pooled(values) * cleaned.unit + cleaned.offset, _pooled(stuck)
        if members:
            brightness[members], flawed[members] = brightness[members].mean(0), flawed[members].max(0)
        noise = _pooled(variance) + 1e-30
        texture = _pooled(outer_energy(planes, correlation)) / noise
        return cls(brightness, noise * cleaned.unit**2, texture, flawed < 0.1)


def _by_colour(blocks: list[_Blocks]) -> list[list[np.ndarray]]:
    """The brightness, variance and texture of each colour's usable blocks."""
    return [
        [np.concatenate([its[field][colour][its.usable[colour]] for its in blocks]) for field in range(3)]
        for colour in range(len(blocks[0].usable))
    ]


def _limit(brightness: np.ndarray, variance: np.ndarray, texture: np.ndarray) -> NoiseLimit:
    """Noise may vary across the field, too. Flat places show by how much, and the limit leaves room for that."""
    quietest, flat = fit_noise_limit(brightness, variance), texture < FLAT
    excess = variance[flat] / quietest.at(brightness[flat])
    return quietest.times(max(LEAST_MARGIN, np.quantile(excess, 0.85) if excess.size > 10 else 0))


def _vote(windows: list[Window], members: list[int], noises: list[Noise], loud: float) -> np.ndarray:
    blocks = [
        _Blocks.of(window, members, noise.variance, noise.correlation.cpu().numpy())
        for window, noise in zip(windows, noises, strict=True)
    ]
    limits = [fit_noise_limit(brightness, variance) for brightness, variance, _ in _by_colour(blocks)]
    votes, says = [], []
    for noise, its in zip(noises, blocks, strict=True):
        quietest = np.stack([limit.at(level) for limit, level in zip(limits, its.brightness, strict=True)])
        say = noise.say.cpu().numpy() * np.minimum(loud * quietest / its.variance, 1)[:, None] ** 6 + 1e-30
        votes.append((noise.votes.cpu().numpy() * say).sum((2, 3)))
        says.append(say.sum((2, 3)))
    return (np.sum(votes, 0) / np.sum(says, 0)).astype(np.float32)


def _step(window: Window) -> float:
    """The least difference between two of its values."""
    return float(np.fmin.reduce(np.diff(np.unique(window.cleaned.values[0, ::3, ::3])), initial=np.inf))


def _planes(window: Window, members: list[int]) -> Planes:
    return window.components if members else window.planes


def _pooled(values: Tensor) -> np.ndarray:
    return box(F.avg_pool2d(values, GRID))[:, 0].cpu().numpy().astype(float)
