"""Self-similarity, which a small U-Net lacks: each patch is rebuilt from those that look like it.

Each step guides the next, starting from the network's estimate: a threshold on each group's cosines, which finds
what the network missed; a Wiener filter on them (both as in BM3D); and a ridge regression among the
group's patches (as in Herbreteau and Kervrann's NL-Ridge). All take the noise to be white.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from scipy import fft
from torch import Tensor

from .filters import local_mean
from .networks import Planes

SIDE, STRIDE, REACH = 8, 4, 16  # pixels: of a patch, between patches, and of the search
TWINS = 32
RAW_SHARE = 0.15  # in the search; on the estimate alone, a smooth patch finds only those that overlap it
WIENER, RIDGE = 0.4, 0.7  # of the noise; a guide is smoother than the truth, so they ask for less than all
THRESHOLD = 2.7  # of σ
AT_ONCE = 512  # groups

# From groups of raw patches, their guides and σ², to filtered patches and how much noise those keep.
Filter = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def rebuild(planes: Planes, members: list[int], estimate: Tensor, noise: Tensor) -> Tensor:
    """A second estimate. The components in `members` share their twins."""
    values, rebuilt = torch.where(planes.valid > 0, planes.values, estimate), estimate.clone()
    groups = [members] * bool(members) + [[colour] for colour in range(len(values)) if colour not in members]
    for group in groups:
        corners = _find_twins(estimate[group, 0].lerp(values[group, 0], RAW_SHARE))
        for colour in group:
            guide = rebuilt[colour, 0]
            for step, share in ((_threshold, 0.5), (_wiener, 1), (_ridge, 1)):
                guide += share * _change(step, corners, values[colour, 0], guide, noise[colour, 0])
    # Small spots would otherwise lose 3% of their flux.
    return rebuilt - local_mean(rebuilt - estimate, planes.valid, 4)


def _find_twins(images: Tensor) -> Tensor:
    """(patches, TWINS) flat indices of the corners of the nearest patches, nearest first."""
    (_, height, width), span = images.shape, 2 * REACH + 1
    padded = F.pad(images, (REACH,) * 4, value=torch.inf)
    rows, columns = (torch.arange(0, size - SIDE + 1, STRIDE, device=images.device) for size in (height, width))
    distances = images.new_empty(span, span, len(rows), len(columns))
    for down in range(span):
        moved = padded[:, down : down + height].unfold(2, width, 1).transpose(1, 2)
        squares = (moved - images[:, None]).square_().sum(0)
        distances[down] = F.avg_pool2d(F.avg_pool2d(squares, STRIDE), SIDE // STRIDE, 1)
    distances[REACH, REACH] = -1
    moves = distances.view(span**2, -1).T.topk(TWINS, largest=False).indices
    return (rows[:, None] * width + columns).view(-1, 1) + (moves // span - REACH) * width + moves % span - REACH


def _change(step: Filter, corners: Tensor, values: Tensor, guide: Tensor, noise: Tensor) -> Tensor:
    """From the guide to the filtered groups, whose patches are averaged where they overlap."""
    offsets = torch.arange(SIDE, device=values.device)
    within = (offsets[:, None] * values.shape[1] + offsets).flatten()
    taper = values.new_tensor(np.outer(*[np.kaiser(SIDE, 2)] * 2).ravel())
    total, weights = (values.new_zeros(values.numel()) for _ in range(2))
    for some in corners.split(AT_ONCE):
        pixels = some[..., None] + within
        raw, guided, variance = (item.flatten()[pixels] for item in (values, guide, noise))
        level = guided.mean((1, 2), keepdim=True)
        patches, kept_noise = step(raw - level, guided - level, variance.mean((1, 2), keepdim=True) + 1e-20)
        weight = (taper / kept_noise).expand_as(raw)
        total.index_add_(0, pixels.flatten(), (weight * (patches + level - guided)).flatten())
        weights.index_add_(0, pixels.flatten(), weight.flatten())
    return (total / weights).view_as(guide)


def _threshold(raw: Tensor, _: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    return _shrink(raw, raw, lambda power: (power > THRESHOLD**2 * noise).float())


def _wiener(raw: Tensor, guide: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    return _shrink(raw, guide, lambda power: power / (power + WIENER * noise))


def _shrink(raw: Tensor, guide: Tensor, gain_at: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """Scale the cosines within and among the patches, by a function of their power in the guide."""
    side, across = (fft.dct(np.eye(size), axis=0, norm="ortho") for size in (SIDE, TWINS))
    within, among = raw.new_tensor(np.kron(side, side)), raw.new_tensor(across)
    gain = gain_at((among @ guide @ within.T).square_())
    return among.T @ (gain * (among @ raw @ within.T)) @ within, gain.square().sum((1, 2), keepdim=True) + 1


def _ridge(raw: Tensor, guide: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    products, wanted = guide @ guide.mT, RIDGE * SIDE**2 * noise
    # Where there is next to no noise, float32 needs a larger ridge, and the guide stands instead.
    ridge = wanted + 1e-5 * products.amax((1, 2), keepdim=True)
    mixture = torch.linalg.solve(products + ridge * torch.eye(TWINS, device=raw.device), products)
    return guide.lerp(mixture @ raw, wanted / ridge), mixture.square().sum(2, keepdim=True) + 0.02
