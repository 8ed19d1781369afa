"""A colour camera, from its mosaic to the picture that it saves.

Signal and noise go through it side by side, so that the signal stays the mean of endless exposures.
"""

import math

import torch
from torch import Tensor

from ..model.filters import box, fine_band
from ..model.networks import FROM_OPPONENTS, OPPONENTS, turn_colours
from .dice import Dice
from .specimens import filtered, flat_top_transfer, frequencies, gaussian_transfer


def develop(dice: Dice, scene: Tensor) -> tuple[Tensor, Tensor]:
    """The signal and the noise in the picture of a (N, 3, side, side) scene."""
    count, _, side, _ = scene.shape
    each = (count, 1, 1, 1)
    gamma = 1 + 1.2 * dice.chance(0.8, *each)
    vivid = dice.uniform(1, 2.2, *each)  # how much the camera makes up for its overlapping filters
    level = dice.log_uniform(0.002, 0.22, *each)
    # Small pixels are noisy, and finer than their optics.
    sd = dice.chance(0.6, *each) * dice.uniform(0, 1.1, *each) + dice.uniform(0, 1.2, *each) * (level > 0.02)
    lens = gaussian_transfer(side, sd, dice.device)
    light = _saturate(filtered(scene.clamp_min(0) ** gamma, lens), 1 / vivid).clamp_min(1e-5)

    sites = torch.eye(3, device=dice.device)[:, [0, 1, 1, 2]].view(1, 3, 2, 2).repeat(1, 1, side // 2, side // 2)
    sites = sites.roll((dice.host.randrange(2), dice.host.randrange(2)), (2, 3))
    balance = torch.exp(dice.uniform(0, 1, count, 3, 1, 1) * scene.new_tensor([1, 0, 1])[:, None, None])
    dark = light.mean((1, 2, 3), keepdim=True) * dice.log_uniform(0.003, 1, *each)
    noise = level * (balance * (light + balance * dark)).sqrt() * dice.normal(count, 1, side, side)
    noise = noise * torch.exp(dice.uniform(-0.4, 0.5, *each).relu() * dice.normal(count, 1, side, side))
    both = _saturate(_demosaic(dice, torch.stack([light, noise]), sites), vivid)

    signal, noise = both[0].clamp_min(0) + dice.log_uniform(0.002, 0.03, *each), both[1]
    spread = box(box(noise.square())).sqrt().mean((1, 2, 3), keepdim=True)
    noise = noise * (signal + spread) ** (1 / gamma - 1) / gamma
    signal, noise = _polish(dice, *(turn_colours(item, OPPONENTS) for item in (signal ** (1 / gamma), noise)))
    return turn_colours(signal, FROM_OPPONENTS), turn_colours(noise, FROM_OPPONENTS)


def _saturate(colours: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(colours.mean(-3, keepdim=True), colours, factor)


def _demosaic(dice: Dice, colours: Tensor, sites: Tensor) -> Tensor:
    """Each colour is interpolated between its own sites. Most cameras then add what all sites together resolve."""
    count, side = colours.shape[-4], colours.shape[-1]
    each = (count, 1, 1, 1)
    rows, columns = frequencies(side, dice.device)
    sharing = dice.chance(0.85, *each)
    down, across = torch.cos(math.pi * rows) ** 2, torch.cos(math.pi * columns) ** 2
    tents = torch.stack([down * across, (down + across) / 2, down * across])
    wider = gaussian_transfer(side, sharing * dice.uniform(-0.3, 1.3, *each).relu(), dice.device)
    coarse = filtered(colours * sites / sites.mean((2, 3), keepdim=True), torch.lerp(tents, tents[:1], sharing) * wider)
    shape = dice.uniform(0, 1, *each), dice.log_uniform(0.2, 0.8, *each), dice.uniform(2.5, 7, *each)
    detail = sharing * ((colours - coarse) * sites).sum(-3, keepdim=True)
    return filtered(coarse + detail, flat_top_transfer(side, *shape))


def _polish(dice: Dice, signal: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Smooth the tints, sharpen the brightness, and calm the noise where little is going on."""
    count, _, side, _ = signal.shape
    each = (count, 1, 1, 1)
    smear = dice.chance(0.8, *each) * dice.uniform(0.3, 2.4, *each)
    tints = gaussian_transfer(side, smear, dice.device)
    tints = tints.lerp(torch.ones_like(tints), dice.chance(0.5, *each) * dice.uniform(0, 0.2, *each))
    halo = gaussian_transfer(side, dice.uniform(0.6, 1.6, *each), dice.device)
    sharpening = 1 + dice.chance(0.6, *each) * dice.uniform(0, 1.5, *each) * (1 - halo)
    signal, noise = filtered(torch.stack([signal, noise]), torch.cat([sharpening, tints, tints], 1))

    reach = gaussian_transfer(side, dice.log_uniform(0.8, 5, count, 2, 1, 1)[:, [0, 1, 1]], dice.device)
    fine_signal, fine_noise = filtered(torch.stack([signal, noise]), 1 - reach)
    activity = (fine_signal + fine_noise).square() / fine_noise.square().mean((2, 3), keepdim=True).clamp_min(1e-20)
    activity = activity.lerp(activity[:, :1], dice.uniform(0, 1, *each))
    activity = activity.lerp(box(box(activity)), dice.uniform(-0.2, 1.5, *each).clamp(0, 1))
    calm = 1 / (1 + (activity / dice.log_uniform(0.7, 7, *each)) ** 2)
    strength = dice.chance(0.6, *each) * dice.uniform(0.2, 0.95, count, 2, 1, 1)[:, [0, 1, 1]]
    # Along an edge, noise also tips the camera's choice of a direction in which to interpolate.
    edges = box(fine_band(signal[:, :1]).square()) / noise[:, :1].var((2, 3), keepdim=True).clamp_min(1e-20)
    jagged = dice.chance(0.5, *each) * dice.uniform(0, 1.5, *each) * (edges / (edges + 1)).sqrt()
    return signal, noise - strength * calm * fine_noise + jagged * fine_band(noise)
