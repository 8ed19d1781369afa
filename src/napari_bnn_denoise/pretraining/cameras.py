"""Detectors: from clean scenes to noisy planes, and the mean that endless exposures would give."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.filters import blur
from ..model.networks import FROM_OPPONENTS, OPPONENTS, turn_colours
from .bayer import develop
from .dice import Dice
from .specimens import filtered, flat_top_transfer, frequencies, gaussian_transfer


class Exposure(NamedTuple):
    noisy: Tensor  # (N, planes, H, W)
    truth: Tensor  # (N, 1, H, W): the expected value of the first plane


def expose(dice: Dice, scene: Tensor, frames: Tensor, photographic: bool) -> Exposure:
    """Record a scene. `frames` (N, planes, 1, 1) says how many exposures each plane averages."""
    count, _, side, _ = scene.shape
    each = (count, 1, 1, 1)
    if photographic:
        signal, noise, variance = _additive(dice, scene, frames)
        may_clip_low = torch.ones(each, device=dice.device)
    else:
        signal, noise, variance, may_clip_low = _photons(dice, scene, frames)
    typical = variance.mean((1, 2, 3), keepdim=True).sqrt()

    if scene.shape[1] > 1:
        noise = _share(dice, noise, typical)
    if correlated := dice.toss(0.42):
        # Lone photons blurred into round spots cannot be told from a specimen of spots, which is far more common.
        plenty = torch.ones_like(typical) if photographic else (typical > 0.8).float()
        if dice.toss(0.12 if photographic else 0.27):
            signal, noise, variance = _resample(dice, plenty, signal, noise, variance.expand_as(signal))
            variance = variance[:, :1].clamp_min(1e-12)
        elif dice.toss(0.48):
            sites, transfer, blotches = (1 + plenty * (item - 1) for item in _demosaic(dice, count, side))
            signal, noise = filtered(signal, transfer), filtered(noise * sites, transfer * blotches)
        else:
            signal, noise = filtered(torch.stack([signal, noise]), _crosstalk(dice, count, side, plenty))
        kept = noise[:, :1].square().mean((1, 2, 3), keepdim=True) / typical**2
        variance, typical = variance * kept, typical * kept.sqrt()

    stripes = typical * dice.log_uniform(0.03, 0.4, *each) * dice.chance(0.07, *each)
    rows = dice.normal(count, scene.shape[1], side, 1) / frames.sqrt()
    noise = noise + stripes * (rows if dice.toss(0.5) else dice.normal(count, 1, 1, side))
    hot = (dice.uniform(0, 1, count, 1, side, side) < 1e-3 * dice.chance(0.05, *each)) * typical
    dead = dice.chance(0 if photographic else 0.4, *each)
    noisy = (
        signal + noise + hot * torch.lerp(dice.uniform(4, 12, *each), -dice.uniform(6, 40, count, 1, side, side), dead)
    )

    if correlated and dice.toss(0.45 if photographic else 0.1):
        noisy = _compress(dice, noisy, typical * dice.log_uniform(0.1, 1.2, *each) / frames)
    noisy = _round(dice, noisy, typical * dice.log_uniform(0.1, 1.5, *each) / frames, 0.25 * may_clip_low)
    return _clip(dice, Exposure(noisy, signal[:, :1]), variance.sqrt(), may_clip_low)


def expose_colours(dice: Dice, scene: Tensor, photographic: bool, mosaic: bool) -> Exposure:
    """Record three colours: through a colour camera's mosaic, or each on its own."""
    count, _, side, _ = scene.shape
    each = (count, 1, 1, 1)
    if mosaic:
        signal, noise = develop(dice, scene)
    else:
        signal, noise, *_ = (_additive if photographic else _photons)(dice, scene, scene.new_ones(each))
        noise = noise * torch.exp(0.25 * dice.chance(0.25, *each) * dice.normal(count, 3, 1, 1))
        if dice.toss(0.35):
            transfer = _crosstalk(
                dice, count, side, ((noise.std((1, 2, 3), keepdim=True) > 0.8) | photographic).float()
            )
            signal, noise = filtered(signal, transfer), filtered(noise, transfer)
        # A composite shows one to three channels, each in a colour of the viewer's choice.
        shown = torch.arange(3, device=dice.device)[:, None, None] <= dice.integers(3, count, 1, 1, 1, 1)
        palette = dice.uniform(-0.7, 2, count, 3, 3, 1, 1).clamp(0.01, 1) * shown
        composite = dice.chance(0.1 if photographic else 0.6, *each)
        gains = torch.exp(dice.chance(0.15, *each) * dice.normal(count, 3, 1, 1))
        signal, noise = (gains * item.lerp((palette * item[:, None]).sum(2), composite) for item in (signal, noise))
    noisy, typical = signal + noise, noise.std((1, 2, 3), keepdim=True)
    if dice.toss(0.65 if mosaic else 0.4):
        coarser = dice.log_uniform(1, 2.7, *each)  # for the tints
        step = typical * dice.log_uniform(0.08, 1.5, *each) * torch.cat([coarser**0, coarser, coarser], 1)
        noisy = turn_colours(_compress(dice, turn_colours(noisy, OPPONENTS), step), FROM_OPPONENTS)
    noisy = _round(dice, noisy, typical * dice.log_uniform(0.08, 1.5, *each) + 1e-9, 0.7 if mosaic else 0.2)
    planes = [item.flatten(0, 1)[:, None] for item in (noisy, signal, blur(noise.square(), 4).sqrt() + 1e-6)]
    clipped = _clip(dice, Exposure(*planes[:2]), planes[2], scene.new_tensor(float(mosaic or photographic)))
    return Exposure(*(item.view_as(scene) for item in clipped))


def _photons(dice: Dice, scene: Tensor, frames: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Shot noise, the random gain of a multiplier, and read noise; all in photons."""
    each = (len(scene), 1, 1, 1)
    usual = torch.exp(math.log(20) + 1.3 * dice.normal(*each))
    peak = torch.lerp(usual, dice.log_uniform(0.2, 3, *each), dice.chance(0.08, *each))
    peak = torch.lerp(peak, dice.log_uniform(100, 20_000, *each), dice.chance(0.2, *each))
    signal = scene * peak
    counted = dice.poisson(signal * frames) / frames
    excess = dice.chance(0.45, *each) * dice.uniform(0.05, 0.6, *each)
    read = (dice.chance(0.85, *each) * dice.log_uniform(0.03, 3, *each)) ** 2
    read = read + dice.chance(0.15, *each) * peak * dice.log_uniform(0.3, 10, *each)
    read = read * (1 - (scene.amin((1, 2, 3), keepdim=True) < 1e-5) * dice.chance(0.5, *each))  # a photon counter
    jitter = excess / (counted * frames).clamp_min(1).sqrt()
    gain = torch.exp(jitter * (dice.normal(*scene.shape) - jitter / 2))
    noise = counted * gain - signal + (read / frames).sqrt() * dice.normal(*scene.shape)
    variance = signal[:, :1] * (1 + excess**2) + read
    return signal, noise, variance, (variance.amin((1, 2, 3), keepdim=True) > 2).float()


def _additive(dice: Dice, scene: Tensor, frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Gaussian noise whose level may drift across the picture or grow with brightness."""
    count, _, side, _ = scene.shape
    each = (count, 1, 1, 1)
    drift = F.interpolate(dice.normal(count, 1, 3, 3), size=side, mode="bicubic")
    variance = dice.log_uniform(0.006, 0.35, *each) ** 2 * torch.exp(0.5 * drift * dice.chance(0.3, *each))
    variance = variance * torch.lerp(torch.ones_like(drift), 0.2 + 2 * scene[:, :1].abs(), dice.chance(0.25, *each))
    return scene, (variance / frames).sqrt() * dice.normal(*scene.shape), variance


def _share(dice: Dice, noise: Tensor, typical: Tensor) -> Tensor:
    """Noise common to all planes: a sensor's fixed offsets, mixed colours or repeated frames."""
    count, _, side, _ = noise.shape
    each = (count, 1, 1, 1)
    fixed = dice.chance(0.2, *each) * dice.log_uniform(0.1, 1.2, *each) * typical * dice.normal(count, 1, side, side)
    return (
        torch.lerp(noise, noise[:, :1], dice.chance(0.08, *each) * dice.uniform(0.2, 1.2, *each).clamp_max(1)) + fixed
    )


def _crosstalk(dice: Dice, count: int, side: int, may_blur: Tensor) -> Tensor:
    """Transfer functions of scanner lag, interpolation, blur and sharpening."""
    each = (count, 1, 1, 1)
    rows, columns = frequencies(side, dice.device)
    kind = dice.host.random()
    if kind < 0.3:
        lag = dice.uniform(-0.12, 0.65, *each)
        delay = torch.exp(-2j * math.pi * (columns if dice.toss(0.7) else rows))
        return ((1 - lag) / (1 - lag * delay)).abs()
    if kind < 0.55:
        down, right = dice.uniform(0, 0.5, 2, *each)
        return (
            (1 - down + down * torch.exp(2j * math.pi * rows)) * (1 - right + right * torch.exp(2j * math.pi * columns))
        ).abs()
    sd = dice.log_uniform(0.3, 1.1, *each) * (0.4 + 0.6 * may_blur)
    core = gaussian_transfer(side, sd, dice.device)
    skirt = gaussian_transfer(side, sd + dice.uniform(0.4, 1.3, *each), dice.device)
    blurred = torch.lerp(core, skirt, dice.chance(0.7, *each) * dice.uniform(-0.6, 0.6, *each))
    mean_of_nine = (1 + 2 * torch.cos(2 * math.pi * rows)) * (1 + 2 * torch.cos(2 * math.pi * columns)) / 9
    return torch.lerp(blurred, mean_of_nine, dice.chance(0.15, *each) * may_blur)


def _resample(dice: Dice, may_enlarge: Tensor, *images: Tensor) -> tuple[Tensor, ...]:
    """Turned, scaled or warped, as by registration.

    Interpolation calms the noise between pixels but not on them. That leaves a moiré, which would pass for texture.
    """
    count, planes, side, _ = images[0].shape
    each, axis = (count, 1, 1, 1), torch.arange(side, device=dice.device) - (side - 1) / 2
    turn = dice.chance(0.7, *each) * dice.log_uniform(0.012, 0.15, *each) * dice.normal(*each).sign()
    finer = dice.chance(0.4, *each) * dice.log_uniform(0.015, 0.5, *each) * dice.uniform(-0.3, 1, *each).sign()
    place = torch.complex(axis[None], axis[:, None].expand(side, side))
    place = place * torch.polar(1 - finer.clamp_min(-0.15).minimum(0.1 + may_enlarge), turn)
    warp = F.interpolate(dice.normal(count, 2, 4, 4), size=side, mode="bicubic")
    warp = warp * dice.chance(0.4, *each) * dice.log_uniform(0.3, 2.5, *each)
    place = place + torch.complex(*warp.chunk(2, 1)) + torch.complex(*dice.uniform(-0.5, 0.5, 2, count, planes, 1, 1))
    grid = torch.view_as_real(place * 2 / side).flatten(0, 1)
    mode = "bilinear" if dice.toss(0.85) else "bicubic"
    resampled = F.grid_sample(torch.stack(images, 2).flatten(0, 1), grid, mode, "reflection", align_corners=False)
    return resampled.unflatten(0, (count, planes)).unbind(2)


def _demosaic(dice: Dice, count: int, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """One colour of a Bayer camera.

    Returns the weight of each site of the mosaic, the filter that fills in between them, and the
    boost of coarse noise that smoothed colour differences leave.
    """
    each = (count, 1, 1, 1)
    sites = dice.uniform(-0.3, 1, count, 1, 2, 2).clamp_min(0) ** dice.uniform(-2, 2, *each).relu() + 0.01
    sites = sites / sites.square().mean((2, 3), keepdim=True).sqrt()
    rows, columns = frequencies(side, dice.device)
    tent = (torch.cos(math.pi * rows) * torch.cos(math.pi * columns)).abs() ** dice.uniform(1, 2.2, *each)
    flat_top = flat_top_transfer(
        side, dice.uniform(0, 1, *each), dice.uniform(0.22, 0.4, *each), dice.uniform(3, 7, *each)
    )
    transfer = torch.lerp(tent, flat_top, dice.uniform(-1, 2, *each).clamp(0, 1))
    coarse = gaussian_transfer(side, dice.uniform(1.3, 3.5, *each), dice.device)
    blotches = (1 + dice.chance(0.7, *each) * dice.uniform(0, 7, *each) * coarse).sqrt()
    return sites.repeat(1, 1, side // 2, side // 2), transfer, blotches


def _compress(dice: Dice, planes: Tensor, step: Tensor) -> Tensor:
    """JPEG: the cosines of 8 × 8 blocks are rounded, the finer ones more coarsely. That leaves the noise patchy."""
    order = torch.arange(8, device=dice.device)
    cosines = F.normalize(torch.cos(math.pi / 8 * order[:, None] * (order + 0.5)))
    steps = step[..., None, None] * (1 + dice.size(0.02, 0.12) * (order[:, None] + order) ** 2).sqrt()
    shift = dice.host.randrange(8), dice.host.randrange(8)
    blocks = planes.roll(shift, (2, 3)).unfold(2, 8, 8).unfold(3, 8, 8)
    blocks = cosines.T @ ((cosines @ blocks @ cosines.T / steps).round() * steps) @ cosines
    return blocks.transpose(3, 4).reshape_as(planes).roll((-shift[0], -shift[1]), (2, 3))


def _round(dice: Dice, planes: Tensor, step: Tensor, chance: float | Tensor) -> Tensor:
    return torch.where(dice.uniform(0, 1, len(planes), 1, 1, 1) < chance, (planes / step).round() * step, planes)


def _clip(dice: Dice, exposure: Exposure, sd: Tensor, may_clip_low: Tensor) -> Exposure:
    """Clip some exposures. The truth becomes the clipped mean, as an average of frames would be."""
    noisy, truth = exposure
    each, planar = (len(noisy), 1, 1, 1), (1, 2, 3)
    darkest, brightest = truth.amin(planar, keepdim=True), truth.amax(planar, keepdim=True)
    quiet, loud = sd.amin(planar, keepdim=True), sd.amax(planar, keepdim=True)
    low = darkest - quiet * dice.uniform(-0.3, 2, *each)
    high = torch.lerp(darkest, brightest, dice.uniform(0.5, 1, *each)) + loud * dice.uniform(0, 2, *each)
    clip_low, clip_high = dice.chance(0.15, *each) * may_clip_low, dice.chance(0.12, *each) * (loud < 0.4 * brightest)

    def overshoot(beyond: Tensor) -> Tensor:
        z = (beyond / sd).clamp_min(-6)
        return sd * (z * torch.special.ndtr(z) + torch.exp(-0.5 * z.clamp_max(6) ** 2) / math.sqrt(2 * math.pi))

    return Exposure(
        noisy + clip_low * (low - noisy).relu() - clip_high * (noisy - high).relu(),
        truth + clip_low * overshoot(low - truth) - clip_high * overshoot(truth - high),
    )
