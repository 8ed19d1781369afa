"""Training examples: exposures with their masks, invalid pixels and known noise."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.filters import box
from ..model.masks import Hole, hide
from ..model.networks import CONTEXTS, LAGS, NOISE_WINDOW, Colours, Planes, amplitude_floor
from .cameras import expose, expose_colours
from .dice import Dice
from .scenes import MARGIN, Studio

HOLES = (Hole(), Hole(), Hole(), Hole(0, 1), Hole(1, 0), Hole(0, 2), Hole(1, 1), Hole(2, 2))


class Examples(NamedTuple):
    values: Tensor
    valid: Tensor
    context: Tensor
    counts: Tensor
    floor: Tensor
    truth: Tensor
    local_noise: Tensor  # VDN's ξ
    correlation: Tensor

    @property
    def planes(self) -> Planes:
        return Planes(*self[:5])


class ColourExamples(NamedTuple):
    values: Tensor
    valid: Tensor
    floor: Tensor
    truth: Tensor
    camera: Tensor  # 1 or 0
    correlation: Tensor  # of the colours, then of the brightness

    @property
    def colours(self) -> Colours:
        return Colours(*self[:3])


def draw_examples(studio: Studio, count: int, side: int) -> Examples:
    """One group of examples, alike in the kind of scene, camera and context."""
    dice, each = studio.dice, (count, 1, 1, 1)
    photographic = dice.toss(0.26)
    tinted = photographic and dice.toss(0.25)
    contexts = 1 if tinted else dice.host.choice([2, CONTEXTS, CONTEXTS]) * dice.toss(0.2 if photographic else 0.26)
    counts = torch.zeros(count, CONTEXTS, device=dice.device)
    if contexts:
        most = torch.tensor([1, 1, 4, 24], device=dice.device)
        drawn = (dice.uniform(0, 1.6, count, CONTEXTS).clamp_max(1) * most).ceil().clamp_min(1)
        counts[:, :contexts] = (drawn * dice.chance(0.9, count, CONTEXTS))[:, :contexts]
    frames = F.pad(counts[:, :contexts], (1, 0)).clamp_min(1)[..., None, None]
    wider = side + 2 * MARGIN
    scene = studio.draw_tints(count, wider) if tinted else studio.draw(count, wider, contexts, photographic)
    noisy, truth = (item[..., MARGIN:-MARGIN, MARGIN:-MARGIN] for item in expose(dice, scene, frames, photographic))

    # Dark-on-bright images exist too. The division only keeps numbers near 1.
    noise = noisy[:, :1] - truth
    unit = noise.std((1, 2, 3), keepdim=True).clamp_min(1e-2) * (1 - 2 * dice.chance(0.02, *each))
    noisy, truth, noise = noisy / unit, truth / unit, noise / unit
    values = noisy[:, :1]
    context = torch.cat([noisy[:, 1:], values.expand(-1, CONTEXTS - contexts, -1, -1)], 1)
    floor = amplitude_floor(values, torch.ones_like(values)) + 1e-3
    return Examples(
        values, _validity(dice, count, side), context, counts, floor, truth, _local_noise(noise), _correlation(noise)
    )


def draw_colour_examples(studio: Studio, count: int, side: int) -> ColourExamples:
    dice = studio.dice
    mosaic = dice.toss(0.75)
    photographic = dice.toss(0.75 if mosaic else 0.35)
    exposure = expose_colours(dice, studio.draw_colours(count, side + 2 * MARGIN, photographic), photographic, mosaic)
    noisy, truth = (item[..., MARGIN:-MARGIN, MARGIN:-MARGIN] for item in exposure)
    unit = (noisy - truth).std((1, 2, 3), keepdim=True).clamp_min(1e-4)
    noisy, truth, green = noisy / unit, truth / unit, noisy[:, 1:2] / unit
    floor = amplitude_floor(green, torch.ones_like(green)) + 1e-3
    of_colours = _correlation(noisy - truth)
    correlation = torch.cat([of_colours, _correlation((noisy - truth).sum(1, keepdim=True))], 1)
    return ColourExamples(
        noisy, _validity(dice, count, side), floor, truth, torch.full_like(floor, mosaic), correlation
    )


def draw_hindrances(dice: Dice, batch: Examples) -> tuple[Tensor, Tensor]:
    """What is new each time that an example is seen: its hidden pixels, and the error in its correlation."""
    return _masks(dice, len(batch.values), batch.values.shape[3]), _jitter(dice, batch.correlation)


def _masks(dice: Dice, count: int, side: int) -> Tensor:
    """Hidden pixels for a batch, a quarter of which is masked."""
    masked = max(count // 4, 1)
    keep = dice.uniform(0.65, 0.97, masked, 1, 1, 1)
    _, hidden = hide(dice.uniform(0, 1, masked, 1, side, side), keep, dice.host.choice(HOLES))
    return F.pad(hidden, (0, 0, 0, 0, 0, 0, 0, count - masked))


def _jitter(dice: Dice, correlation: Tensor) -> Tensor:
    """Errors of an estimated correlation. They go the same way at all lags, and grow with it."""
    return dice.normal(len(correlation), 1) * (0.005 + 0.05 * correlation[:, :2].amax(1, keepdim=True).clamp(0, 0.5))


def _validity(dice: Dice, count: int, side: int) -> Tensor:
    """Some examples lose a slanted border or scattered pixels."""
    each = (count, 1, 1, 1)
    axis = torch.linspace(-1, 1, side, device=dice.device)
    angle = dice.uniform(0, 7, *each)
    border = axis[:, None] * angle.sin() + axis * angle.cos() > dice.uniform(0, 1, *each)
    holes = dice.uniform(0, 1, count, 1, side, side) < dice.log_uniform(1e-3, 0.1, *each)
    return (1 - border * dice.chance(0.05, *each)) * (1 - holes * dice.chance(0.03, *each))


def _local_noise(noise: Tensor) -> Tensor:
    reach = NOISE_WINDOW // 2
    taps = torch.exp(-0.5 * (torch.arange(-reach, reach + 1, device=noise.device) / 3) ** 2)
    padded = F.pad(noise.square(), (reach,) * 4, mode="reflect")
    for axis in (2, 3):
        padded = padded.unfold(axis, NOISE_WINDOW, 1) @ (taps / taps.sum())
    return padded + 1e-4


def _correlation(noise: Tensor) -> Tensor:
    even = noise / (box(box(box(noise.square()))) + 0.3).sqrt()
    power = even.square().mean((1, 2, 3)).clamp_min(1e-9)

    def at(rows: int, columns: int) -> Tensor:
        both = even.roll((rows, columns), (2, 3)) + even.roll((rows, -columns), (2, 3))
        return (even * both).mean((1, 2, 3)) / 2 / power

    return torch.stack([at(*lag) for lag in LAGS], 1)
