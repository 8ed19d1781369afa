"""Cheap smoothing of (N, C, H, W) tensors, at a cost that does not grow with its width."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def box(image: Tensor) -> Tensor:
    """Mean over 3 × 3 pixels."""
    padded = F.pad(image, (1, 1, 1, 1), mode="replicate")
    rows = (padded[..., :-2, :] + padded[..., 1:-1, :]).add_(padded[..., 2:, :])
    return (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:]).div_(9)


def soften(image: Tensor) -> Tensor:
    """The binomial 3 × 3 blur, which leaves nothing of a checkerboard."""
    padded = F.pad(image, (1, 1, 1, 1), mode="replicate")
    rows = (padded[..., :-2, :] + padded[..., 2:, :]).add_(padded[..., 1:-1, :], alpha=2)
    return (rows[..., :-2] + rows[..., 2:]).add_(rows[..., 1:-1], alpha=2).div_(16)


def enlarge(image: Tensor, factor: int) -> Tensor:
    return F.interpolate(image, scale_factor=factor, mode="bilinear")


def blur(image: Tensor, block: int) -> Tensor:
    """A bell-shaped blur with a standard deviation of about 1.1 blocks."""
    coarse = box(F.avg_pool2d(image, block))
    return enlarge(box(enlarge(coarse, 2)), block // 2)


def local_mean(image: Tensor, weight: Tensor, block: int) -> Tensor:
    """`blur` over the pixels that have weight; zero where there are none in reach."""
    return blur(image * weight, block) / blur(weight, block).clamp_min(1e-6)


def keep_flux(refined: Tensor, estimate: Tensor, noise: Tensor, valid: Tensor) -> Tensor:
    """Near anything that the estimate shows, a refinement may move light within a few pixels only.

    Small spots would otherwise lose 3 or 4% of their flux. It goes back mostly to the detail, not to its surroundings.
    """
    detail, faint = (estimate - local_mean(estimate, valid, 4)).square(), 0.02 * noise + 1e-30
    near, share = local_mean(detail, valid, 4), (box(detail * valid) + faint).sqrt()
    gained = local_mean(refined - estimate, valid, 4) * near / (near + faint)
    return refined - share_out(gained, share, valid, 4)


def stays_under(energy: Tensor, limit: Tensor) -> Tensor:
    """Near 1 where it does, a half around a peak that reaches the limit, and near 0 around a higher one."""
    return 1 / (1 + (box(F.max_pool2d(energy, 3, 1, 1)) / limit.clamp_min(1e-30)).square())


def share_out(light: Tensor, share: Tensor, valid: Tensor, block: int) -> Tensor:
    """Gather smooth `light` in the pixels with the largest `share`, keeping its local mean."""
    return light * share / local_mean(share, valid, block).clamp_min(1e-30)


def fine_band(image: Tensor) -> Tensor:
    return image - box(box(image))


def corner(values: Tensor, order: int = 2) -> Tensor:
    """A difference along both axes, under which white noise keeps its variance."""
    padded = F.pad(values, (order // 2,) * 4, mode="reflect")
    return padded.diff(order, 2).diff(order, 3) / math.comb(2 * order, order)


def noiseless(values: Tensor) -> Tensor:
    """1 inside constant patches, such as labels and saturated areas, and 0 elsewhere."""
    return box((corner(values) == 0).float()).floor()


def fill(image: Tensor, known: Tensor, fallback: Tensor) -> Tensor:
    """Replace each unknown pixel by the mean of its known 3 × 3 neighbours.

    Inside a larger hole the mean of a wider ring takes over, and then `fallback`.
    """
    near = box(torch.cat([(image - fallback) * known, known], 1))
    total, count = (near + 0.01 * box(box(near))).chunk(2, 1)
    return torch.lerp(fallback + total / (count + 1e-5), image, known)


def compress(value: Tensor, knee: float) -> Tensor:
    """Linear up to `knee` and logarithmic beyond, so that one bright spot cannot flood a network."""
    return value.abs().clamp_min_(knee).log_().add_(1 - math.log(knee)).mul_(value.clamp(-knee, knee))
