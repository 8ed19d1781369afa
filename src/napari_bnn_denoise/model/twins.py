"""Self-similarity, which a small U-Net lacks: each patch is rebuilt from those that look like it.

A threshold on each group's cosines (as in BM3D) finds what the network missed. With the network's estimate, that
guides a ridge regression among the group's patches (as in Herbreteau and Kervrann's NL-Ridge). Both take the noise to
be white, and run first at half the resolution.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import fft
from torch import Tensor

from .filters import keep_flux
from .networks import Planes


class Search(NamedTuple):
    side: int  # of the patches that tile the plane
    reach: int  # pixels
    twins: int


SEARCHES = (Search(8, 32, 64), Search(4, 16, 32))  # their mean is better than either
RAW_SHARE = 0.25  # in the search; on the estimate alone, a smooth patch finds only those that overlap it
RIDGE = 0.5  # of the noise; a guide is smoother than the truth, so it asks for less than all
THRESHOLD = 3.0  # of σ
COARSE_SHARE = 0.65
SMALLEST_HALVED = 32  # pixels; fewer would not hold enough twins
AT_ONCE = 2**19  # pixels of groups

# From groups of raw patches, their guides and σ², to filtered patches and how much noise those keep.
Filter = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def rebuild(planes: Planes, members: list[int], estimate: Tensor, noise: Tensor) -> Tensor:
    """A second estimate. The components in `members` share their twins."""
    values, guide = torch.where(planes.valid > 0, planes.values, estimate), estimate
    if min(values.shape[2:]) >= SMALLEST_HALVED:
        # At half the resolution, wide and faint structure stands out of the noise.
        raw, coarse, variance = (F.avg_pool2d(item, 2) for item in (values, estimate, noise / 4))
        change = _filtered(SEARCHES[0], members, raw, coarse, variance) - coarse
        guide = estimate + COARSE_SHARE * F.interpolate(change, scale_factor=2, mode="bicubic")
    rebuilt = torch.stack([_filtered(search, members, values, guide, noise) for search in SEARCHES]).mean(0)
    return keep_flux(rebuilt, estimate, noise, planes.valid)


def _filtered(search: Search, members: list[int], values: Tensor, guide: Tensor, noise: Tensor) -> Tensor:
    guide = guide.clone()
    for group in [members] * bool(members) + [[colour] for colour in range(len(values)) if colour not in members]:
        corners = _find_twins(guide[group, 0].lerp(values[group, 0], RAW_SHARE), search)
        for colour in group:
            plane = guide[colour, 0]
            for step, share in ((_threshold, 0.5), (_ridge, 1)):
                plane += share * _change(step, corners, search, values[colour, 0], plane, noise[colour, 0])
    return guide


def _find_twins(images: Tensor, search: Search) -> Tensor:
    """(patches, twins) flat indices of the corners of the nearest patches, nearest first."""
    (_, height, width), (side, reach, twins), span = images.shape, search, 2 * search.reach + 1
    padded = F.pad(images, (reach,) * 4, value=torch.inf)
    columns, corners = torch.arange(0, width, side, device=images.device), []
    for top in range(0, height, side):  # a row of patches at a time stays in the cache
        squares = images.new_zeros(span, span, width)
        for plane, around in zip(images, padded, strict=True):
            for row in range(top, top + side):
                difference = around[row : row + span].unfold(1, width, 1) - plane[row]
                squares.addcmul_(difference, difference)
        distances = squares.view(span**2, -1, side) @ squares.new_ones(side)
        distances[span**2 // 2] = -1
        moves = distances.T.topk(twins, largest=False).indices
        corners.append((top + moves // span - reach) * width + columns[:, None] + moves % span - reach)
    return torch.cat(corners)


def _change(step: Filter, corners: Tensor, search: Search, values: Tensor, guide: Tensor, noise: Tensor) -> Tensor:
    """From the guide to the filtered groups, whose patches are averaged where they overlap."""
    offsets = torch.arange(search.side, device=values.device)
    within = (offsets[:, None] * values.shape[1] + offsets).flatten()
    taper = values.new_tensor(np.outer(*[np.kaiser(search.side, 2)] * 2).ravel())
    total, weights = (values.new_zeros(values.numel()) for _ in range(2))
    for some in corners.split(AT_ONCE // search.twins // len(within)):
        pixels = (some[..., None] + within).flatten()
        raw, guided, variance = (
            item.flatten().index_select(0, pixels).view(*some.shape, -1) for item in (values, guide, noise)
        )
        level = guided.mean((1, 2), keepdim=True)
        patches, kept_noise = step(raw - level, guided - level, variance.mean((1, 2), keepdim=True) + 1e-20)
        weight = (taper / kept_noise).expand_as(raw)
        total.index_add_(0, pixels, (weight * (patches + level - guided)).flatten())
        weights.index_add_(0, pixels, weight.flatten())
    return (total / weights).view_as(guide)


def _threshold(raw: Tensor, _: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Keep the strong cosines within and among the patches."""
    across, side = (fft.dct(np.eye(size), axis=0, norm="ortho") for size in (raw.shape[1], round(raw.shape[2] ** 0.5)))
    within, among = raw.new_tensor(np.kron(side, side)), raw.new_tensor(across)
    cosines = among @ raw @ within.T
    strong = (cosines.square() > THRESHOLD**2 * noise).float()
    return among.T @ (strong * cosines) @ within, strong.sum((1, 2), keepdim=True) + 1


def _ridge(raw: Tensor, guide: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    products, wanted = guide @ guide.mT, RIDGE * raw.shape[2] * noise
    # Where there is next to no noise, float32 needs a larger ridge, and the guide stands instead.
    ridge = wanted + 1e-5 * products.amax((1, 2), keepdim=True)
    mixture = torch.linalg.solve(products + ridge * raw.new_ones(raw.shape[1]).diag(), products)
    return guide.lerp(mixture @ raw, wanted / ridge), mixture.square().sum(2, keepdim=True) + 0.02
