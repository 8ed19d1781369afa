"""A colour camera smooths its colour differences, which turns their noise into blotches.

At full resolution these pass for structure. In bins of 2 and 4 pixels they look like noise again.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.devices import fast_precision
from ..model.networks import CONTEXTS, GRID, VDN, Planes, gather
from ..model.passes import ORIENTATIONS, d_net_pass


def remove_blotches(
    vdn: VDN, components: Planes, members: list[int], mean: Tensor, error: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The components' estimate and error without the blotches, and the blotches' variance."""
    first, *others = members
    mean, error, blotches = mean.clone(), error.clone(), torch.zeros_like(noise)
    height, width = mean.shape[2:]
    counts = F.pad(mean.new_ones(len(others), 1), (0, CONTEXTS - 1))
    for size in (2, 4):
        margin = (0, -width % (size * GRID), 0, -height % (size * GRID))
        values, valid, brightness_noise = (
            F.avg_pool2d(F.pad(item, margin), size) for item in (mean, components.valid, noise)
        )
        guide = values[first].expand(len(others), CONTEXTS, -1, -1)
        planes = Planes(values[others], valid[others].floor(), guide, counts, components.floor[others])
        with fast_precision(mean.device):
            found = vdn.s_net(planes)
        # Both come from the same photons, which limits how much of the colour can be noise.
        variance = torch.minimum(found.variance, brightness_noise[first] / size)
        estimate, doubt = d_net_pass(vdn.d_net, gather(planes, variance, found.correlation), ORIENTATIONS[0])
        coarse = torch.cat([estimate - planes.values, doubt, variance], 1) * planes.valid
        change, doubt, variance = F.interpolate(coarse, scale_factor=size, mode="bicubic")[..., :height, :width].chunk(
            3, 1
        )
        mean[others] += change
        error[others] = torch.maximum(error[others], doubt)
        blotches[others] = torch.maximum(blotches[others], variance)
    return mean, error, blotches
