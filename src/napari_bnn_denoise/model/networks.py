"""VDN's two networks (Yue et al. 2019): S-Net maps the noise and D-Net removes it.

Both see only differences divided by a local scale, so they follow any gain and offset, and
bfloat16 never holds an absolute intensity. Image sides must be multiples of `GRID`.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add, mul
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .filters import blur, compress, enlarge, fill, fine_band, local_mean, soften

GRID = 8
CONTEXTS = 4
LAGS = ((0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (0, 3), (3, 0))  # (rows, columns)
NOISE_WINDOW = 7  # VDN's p
FLOOR = 0.02  # of the mean size of a plane's finest band
OPPONENTS = ([[1, 1, 1], [1, 0, -1], [1, -2, 1]] / np.sqrt([[3], [2], [6]])).tolist()  # brightness and two tints
FROM_OPPONENTS = np.transpose(OPPONENTS).tolist()


class Planes(NamedTuple):
    """Planes to denoise, each with the planes around it."""

    values: Tensor  # (N, 1, H, W)
    valid: Tensor  # (N, 1, H, W), 1 or 0
    context: Tensor  # (N, up to CONTEXTS, H, W), without absent ones at the end; equal to `values` where unknown
    counts: Tensor  # (N, CONTEXTS): planes averaged into each context, 0 if it is absent
    floor: Tensor  # (N, 1, 1, 1): the smallest amplitude that is taken for noise

    def without(self, hidden: Tensor) -> "Planes":
        """Hide pixels from both networks, and in the contexts, which may share their noise.

        Hiding them from D-Net alone is not enough: it learns to read them off the local mean and σ.
        """
        return self._replace(valid=self.valid * (1 - hidden))


class Colours(NamedTuple):
    values: Tensor  # (N, 3, H, W), all on one scale
    valid: Tensor  # (N, 1, H, W)
    floor: Tensor


class Noise(NamedTuple):
    """S-Net's inverse-gamma posterior over σ², and what each block of the grid makes of the noise's correlation."""

    alpha: Tensor
    log_beta: Tensor
    votes: Tensor  # at LAGS
    say: Tensor  # the weight of each block's votes; flat places know best

    @property
    def correlation(self) -> Tensor:
        return (self.votes * self.say).sum((2, 3)) / self.say.sum((2, 3))

    @property
    def variance(self) -> Tensor:
        return self.log_beta.exp() / (self.alpha + 1)


class Evidence(NamedTuple):
    """All that D-Net is told. The maps are stacked so that one call crops or flips them."""

    maps: Tensor  # values, valid, local mean, local σ, slope of σ, then the contexts' offsets
    traits: Tensor  # the noise's correlation, then the contexts' weights

    @property
    def valid(self) -> Tensor:
        return self.maps[:, 1:2]

    @property
    def scale(self) -> Tensor:
        return self.maps[:, 3:4]


class Estimate(NamedTuple):
    """D-Net's answer. The variances are logarithms, in units of the squared local scale."""

    mean: Tensor
    log_error: Tensor  # variance of the mean's error
    log_latent: Tensor  # VDN's m² over its prior's ε₀²; no error bar


def amplitude_floor(values: Tensor, valid: Tensor) -> Tensor:
    """From the finest band's mean size, unless a few dazzling spots lift that far above a noisy background."""
    size = fine_band(fill(values, valid, torch.zeros_like(values))).abs().masked_fill(valid == 0, torch.nan).flatten(1)
    mean, median = size.nanmean(1).nan_to_num(), size[:, ::7].nanmedian(1).values.nan_to_num()
    return FLOOR * torch.where(median > 1e-4 * mean, torch.minimum(mean, 20 * median), mean).view(-1, 1, 1, 1)


def centre(planes: Planes) -> tuple[Tensor, Tensor]:
    """The values with invalid pixels filled, and their local mean."""
    base = local_mean(planes.values, planes.valid, GRID)
    return fill(planes.values, planes.valid, base), base


def gather(planes: Planes, noise_variance: Tensor, correlation: Tensor) -> Evidence:
    """Describe planes to D-Net."""
    values, base = centre(planes)
    scale = torch.maximum(local_mean(noise_variance.sqrt(), planes.valid, 4), 0.1 * planes.floor)
    slope = torch.log(scale / blur(scale, GRID))
    offsets = (planes.context - values) * (planes.counts[:, : planes.context.shape[1], None, None] > 0)
    if offsets.numel():
        offsets = (offsets - local_mean(offsets, planes.valid, GRID)) * planes.valid
    weights = (planes.counts > 0) * (1 + planes.counts.clamp_min(1).log()) / 2
    maps = torch.cat([values, planes.valid, base, scale, slope, offsets], 1)
    return Evidence(maps, torch.cat([3 * correlation, weights], 1))


def turn_colours(colours: Tensor, matrix: list[list[float]], axis: int = 1) -> Tensor:
    """A matrix product along one axis. Written as one, autocast would round it and a GPU would wait for the matrix."""
    return torch.stack([reduce(add, map(mul, colours.unbind(axis), row)) for row in matrix], axis)


def _amplitude(size: Tensor, valid: Tensor) -> Tensor:
    return local_mean(size, valid, 4) + 0.25 * local_mean(size, valid, GRID)


def _conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding=(size - 1) // 2)


def _fold(channels: list[Tensor]) -> Tensor:
    """Trade resolution for channels, which quarters the cost of the first level."""
    return F.pixel_unshuffle(torch.cat(channels, 1).contiguous(memory_format=torch.channels_last), 2)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = _conv(width, width), _conv(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(features)


class SNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine = _conv(12, 32)
        self.down = _conv(32, 32, 2, 2)
        self.middle = _Residual(32)
        self.coarse = nn.Sequential(_conv(32, 32, 2, 2), _Residual(32), _Residual(32))
        self.pooled = _conv(32, len(LAGS) + 1, 1)
        self.merge = _conv(32, 32)
        self.mix = _conv(32, 32, 1)
        self.head = _conv(32, 2, 1)

    def forward(self, planes: Planes) -> Noise:
        values, base = centre(planes)
        fine = fine_band(values)
        amplitude = _amplitude(fine.abs(), planes.valid) + planes.floor
        bands = [compress(fine / amplitude, 4), compress((values - base) / amplitude, 4) / 2]
        top = self.fine(_fold([*bands, 1 - planes.valid])).relu_()
        middle = self.middle(self.down(top))
        coarse = self.coarse(middle)
        middle = self.merge(F.interpolate(coarse, scale_factor=2).add_(middle))
        top = self.mix(F.interpolate(middle, scale_factor=2).add_(top)).relu_()
        shape, level = enlarge(self.head(top).float().contiguous(), 2).chunk(2, 1)

        votes = self.pooled(coarse).float()
        say = votes[:, :1].sigmoid() * F.avg_pool2d(planes.valid, GRID) ** 4 + 1e-6

        alpha = NOISE_WINDOW**2 / 2 * (0.1 * shape).clamp(-2, 2).exp()
        log_variance = (2 * level).clamp(-12, 8) + 2 * amplitude.log()
        return Noise(alpha, log_variance + torch.log1p(alpha), votes[:, 1:] / 4, say)


class UNet(nn.Module):
    """A residual U-Net at a half, a quarter and an eighth of the resolution."""

    def __init__(self, inputs: int, outputs: int, widths: tuple[int, int, int]) -> None:
        super().__init__()
        top, middle, low = self.widths = widths
        self.stem = _conv(4 * inputs, top)
        self.enter_top, self.leave_top = _Residual(top), _Residual(top)
        self.enter_middle, self.leave_middle = _Residual(middle), _Residual(middle)
        self.bottom = nn.Sequential(_Residual(low), _Residual(low))
        self.to_middle, self.to_low = _conv(top, middle, 2, 2), _conv(middle, low, 2, 2)
        self.from_low, self.from_middle = _conv(low, middle, 1), _conv(middle, top, 1)
        self.head = _conv(top, outputs)

    def outputs(self, inputs: list[Tensor], offsets: Sequence[Tensor | float] = (0, 0, 0)) -> Tensor:
        """At half the resolution. Each level's features start from one of the `offsets`. Missing inputs count as 0."""
        folded = _fold(inputs)
        top = F.conv2d(folded, self.stem.weight[:, : folded.shape[1]], self.stem.bias, padding=1)
        top = self.enter_top(top.add_(offsets[0]))
        middle = self.enter_middle(self.to_middle(top).add_(offsets[1]))
        low = self.bottom(self.to_low(middle).add_(offsets[2]))
        middle = self.leave_middle(F.interpolate(self.from_low(low), scale_factor=2).add_(middle))
        top = self.leave_top(F.interpolate(self.from_middle(middle), scale_factor=2).add_(top))
        return self.head(top).float().contiguous()


def _cleaned(values: Tensor, fine: Tensor, step: Tensor, gate: Tensor, softness: Tensor) -> Tensor:
    # The gate drops the finest band exactly, however far a lone photon towers over σ.
    mean = values + step - gate.sigmoid() * fine
    # Four pixels come from four sets of weights. In smooth places their disagreement would show.
    return torch.lerp(mean, soften(mean), softness.sigmoid())


class DNet(UNet):
    def __init__(self, widths: tuple[int, int, int] = (48, 64, 96)) -> None:
        super().__init__(4 + CONTEXTS, 3 * 4 + 2, widths)
        self.traits = nn.Linear(len(LAGS) + CONTEXTS, sum(widths))

    def forward(self, evidence: Evidence) -> Estimate:
        values, valid, base, scale, slope, offsets = evidence.maps.tensor_split([1, 2, 3, 4, 5], 1)
        fine = fine_band(values)
        wide = compress((values - base) / scale, 6) / 2
        inputs = [compress(fine / scale, 6), wide, 1 - valid, 2 * slope, compress(offsets / scale, 4) / 2]
        outputs = self.outputs(inputs, self.traits(evidence.traits)[..., None, None].split(self.widths, 1))
        step, gate, log_error = F.pixel_shuffle(outputs[:, :-2], 2).chunk(3, 1)
        log_latent, softness = F.interpolate(outputs[:, -2:], scale_factor=2).chunk(2, 1)
        mean = _cleaned(values, fine, scale * step, gate, softness)
        return Estimate(mean, (2 * log_error - 2).clamp(-10, 10), log_latent.clamp(-5, 5))


class CameraEstimate(NamedTuple):
    mean: Tensor  # red, green and blue
    error: Tensor  # their variances
    noise: Tensor  # σ² of the three colours, then of the three OPPONENTS
    camera: Tensor  # for each 2 × 2 pixels, the log odds that a colour camera made the noise
    votes: Tensor  # and the noise's correlation at LAGS: in a typical colour, then in the brightness


class CameraNet(UNet):
    """Sees red, green and blue at once, and finds the noise itself.

    A colour camera gives its noise the grain of fine texture. But noise has colour where texture has hardly any.
    """

    def __init__(self) -> None:
        super().__init__(8, 6 * 4 + 13 + 2 * len(LAGS), (64, 80, 112))

    def forward(self, colours: Colours) -> CameraEstimate:
        valid = colours.valid
        values = turn_colours(colours.values, OPPONENTS)
        base = local_mean(values, valid, GRID)
        values = fill(values, valid.expand_as(values), base)
        fine = fine_band(values)
        scale = _amplitude(fine.abs().sum(1, keepdim=True) / 2, valid) + colours.floor
        bands = torch.stack([compress(fine / scale, 6), compress((values - base) / scale, 6) / 2], 2).flatten(1, 2)
        outputs = self.outputs([bands[:, :2], 1 - valid, 2 * torch.log(scale / blur(scale, GRID)), bands[:, 2:]])
        of_pixels, of_blocks, odds, votes = outputs.split([6 * 4, 12, 1, 2 * len(LAGS)], 1)
        step, gate = F.pixel_shuffle(of_pixels, 2).unflatten(1, (3, 2)).unbind(2)
        softness, logs = F.interpolate(of_blocks, scale_factor=2).split([3, 9], 1)
        mean = _cleaned(values, fine, scale * step, gate, softness - 1)
        error, noise = ((2 * logs - 1).clamp(-14, 6).exp() * scale**2).split([3, 6], 1)
        return CameraEstimate(turn_colours(mean, FROM_OPPONENTS), error, noise, 2 * odds, votes / 4)


class VDN(nn.Module):
    def __init__(self, widths: tuple[int, int, int] = (48, 64, 96)) -> None:
        super().__init__()
        self.s_net, self.d_net, self.camera_net = SNet(), DNet(widths), CameraNet()
