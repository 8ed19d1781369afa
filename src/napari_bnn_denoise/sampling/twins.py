"""Self-similarity, which a small U-Net lacks: each patch is rebuilt from those that look like it.

The weights are a ridge regression on the network's estimate, as in NL-Ridge (Herbreteau and Kervrann 2022).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.networks import Planes

SIDE, STRIDE, REACH = 8, 4, 16  # pixels: of a patch, between patches, and of the search
TWINS = 32
RIDGE = 0.8  # of the noise; the estimate is smoother than the truth, so it asks for less than all
SHARE = 0.4  # alone it is worse than the network, but the two err differently
AT_ONCE = 1024  # groups


def blend_with_twins(planes: Planes, mean: Tensor, noise: Tensor) -> Tensor:
    """`noise` is the variance that white noise of the same power at coarse scales would have."""
    values = torch.where(planes.valid > 0, planes.values, mean)
    each = zip(values[:, 0], mean[:, 0], noise[:, 0], strict=True)
    return mean + SHARE * torch.stack([_change(*plane) for plane in each])[:, None]


def _change(values: Tensor, estimate: Tensor, noise: Tensor) -> Tensor:
    steps = torch.arange(SIDE, device=values.device)
    within = (steps[:, None] * values.shape[1] + steps).flatten()
    total, weights = (values.new_zeros(values.numel()) for _ in range(2))
    for corners in _find_twins(estimate).split(AT_ONCE):
        pixels = corners[..., None] + within
        raw, pilot, variance = (item.flatten()[pixels] for item in (values, estimate, noise))
        level = pilot.mean((1, 2), keepdim=True)
        raw, pilot = raw - level, pilot - level
        products = pilot @ pilot.mT
        # The second term keeps the system solvable in float32 where there is next to no noise.
        ridge = RIDGE * SIDE**2 * variance.mean((1, 2), keepdim=True) + 1e-5 * products.amax((1, 2), keepdim=True)
        mixture = torch.linalg.solve(products + (ridge + 1e-20) * torch.eye(TWINS, device=values.device), products)
        weight = (1 / (mixture.square().sum(2, keepdim=True) + 0.02)).expand_as(raw)
        total.index_add_(0, pixels.flatten(), (weight * (mixture @ raw - pilot)).flatten())
        weights.index_add_(0, pixels.flatten(), weight.flatten())
    return (total / weights).view_as(values)


def _find_twins(image: Tensor) -> Tensor:
    """(patches, TWINS) flat indices of the corners of the nearest patches, each patch's own among them."""
    (height, width), span = image.shape, 2 * REACH + 1
    padded = F.pad(image, (REACH,) * 4, value=torch.inf)
    distances = []
    for down in range(span):
        moved = padded[down : down + height].unfold(1, width, 1).transpose(0, 1)
        distances.append(F.avg_pool2d(F.avg_pool2d((moved - image).square_(), STRIDE), SIDE // STRIDE, 1))
    distance = torch.cat(distances)
    distance[span**2 // 2] = -1
    moves = distance.flatten(1).T.topk(TWINS, largest=False).indices
    rows, columns = (STRIDE * torch.arange(size, device=image.device) for size in distance.shape[1:])
    return (rows[:, None] * width + columns).view(-1, 1) + (moves // span - REACH) * width + moves % span - REACH
