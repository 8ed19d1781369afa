"""Tells noise from fine texture. S-Net sees one place at a time, and there the two can look alike."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..model.filters import enlarge
from ..model.networks import GRID, VDN, Evidence, Noise, gather
from ..model.passes import s_net_pass
from .blocks import Blocks, by_colour
from .noise import NoiseLimit, fit_noise_limit
from .spectrum import corner_share, is_grain, outer_energy, white_variance
from .windows import Window

FLAT = 1.2  # times the energy that noise alone puts in the outer band
LOUD = 2  # times the quietest places of the same brightness; louder ones have little say in the correlation
LOUD_IN_MIXTURE = 6  # a component's noise also depends on the hue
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
    grainy: bool = False  # whether what S-Net takes for blurred noise is the specimen, over fainter white noise
    planewise: bool = False  # whether the channel has several planes, some of which may be quieter than the rest

    def read(self, vdn: VDN, window: Window) -> Reading:
        planes = window.seen_as(self.members)
        found = s_net_pass(vdn, planes).variance
        variance = self._limited(window, *self._bounded(window, found))
        return Reading(gather(planes, variance, found.new_tensor(self.correlation)), variance, variance / found)

    def _bounded(self, window: Window, found: Tensor) -> tuple[Tensor, Blocks]:
        """S-Net's σ², as far as the corners of the spectrum bear it out."""
        planes = window.seen_as(self.members)
        if self.grainy:
            variance = white_variance(planes).clamp(1e-9 * found, found)
        else:
            variance = found * corner_share(planes, found, found.new_tensor(self.correlation))
        return variance, Blocks.of(window, self.members, variance, outer_energy(planes, self.correlation))

    def _limited(self, window: Window, variance: Tensor, blocks: Blocks) -> Tensor:
        """Noise above the limit is believed unless texture reaches the outer band, and then in proportion."""
        limit = blocks.under(self.limits)
        if self.planewise:
            limit = np.minimum(limit, blocks.under([_limit(*colour) for colour in by_colour([blocks])]))
        share = np.maximum(limit / blocks.variance, 2 - blocks.texture).clip(1e-3, 1)
        return variance * enlarge(variance.new_tensor(share[:, None]), GRID)


def profile_noise(
    vdn: VDN, windows: list[Window], members: list[int], planewise: bool
) -> tuple[NoiseProfile, list[np.ndarray]]:
    """Also returns each window's σ², in the image's units.

    Texture only ever adds to S-Net's estimate, so the quietest places of each brightness know best.
    """
    noises = [s_net_pass(vdn, window.seen_as(members)) for window in windows]
    correlation = _vote(windows, members, noises)
    grainy = correlation[:, :2].min() > BLURRED and all(
        is_grain(window.seen_as(members), window.rounding) for window in windows
    )
    profile = NoiseProfile(members, correlation * (not grainy), [NoiseLimit()] * len(correlation), bool(grainy))
    bounded = [profile._bounded(window, noise.variance) for window, noise in zip(windows, noises, strict=True)]
    if not grainy:
        limits = [_limit(*colour) for colour in by_colour([its for _, its in bounded])]
        profile = profile._replace(limits=limits, planewise=planewise)
    return profile, [
        window.variance(profile._limited(window, *its)) for window, its in zip(windows, bounded, strict=True)
    ]


def _limit(brightness: np.ndarray, variance: np.ndarray, texture: np.ndarray) -> NoiseLimit:
    """Noise may vary across the field, too. Flat places show by how much, and the limit leaves room for that."""
    quietest, flat = fit_noise_limit(brightness, variance), texture < FLAT
    excess = variance[flat] / quietest.at(brightness[flat])
    return quietest.times(max(LEAST_MARGIN, np.quantile(excess, 0.85) if excess.size > 10 else 0))


def _vote(windows: list[Window], members: list[int], noises: list[Noise]) -> np.ndarray:
    blocks = [Blocks.of(window, members, noise.variance) for window, noise in zip(windows, noises, strict=True)]
    limits = [fit_noise_limit(brightness, variance) for brightness, variance, _ in by_colour(blocks)]
    votes, says, loud = [], [], LOUD_IN_MIXTURE if members else LOUD
    for noise, its in zip(noises, blocks, strict=True):
        quietest = its.under(limits)
        say = noise.say.cpu().numpy() * np.minimum(loud * quietest / its.variance, 1)[:, None] ** 6 + 1e-30
        votes.append((noise.votes.cpu().numpy() * say).sum((2, 3)))
        says.append(say.sum((2, 3)))
    return (np.sum(votes, 0) / np.sum(says, 0)).astype(np.float32)
