"""From the answer for principal components back to one for the colours."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.filters import blur, box
from ..model.model import Model
from ..model.networks import CONTEXTS, GRID, VDN, Planes, gather
from ..model.passes import ORIENTATIONS, d_net_pass, s_net_pass
from ..survey.channel import Channel
from ..survey.windows import Window
from .finishing import Answer

HANDICAP = 1.3  # a logarithm. A colour alone gets only one pass, and minor components expect more error than they have.


def unmix(model: Model, channel: Channel, window: Window, answer: Answer) -> Answer:
    """Each colour is also estimated alone, which takes over where it meets far less noise and error.

    That is beside a gap or a dazzling spot in another colour.
    """
    mixing, (mean, error, mc_variance, noise) = channel.relations.mixing, answer
    assert mixing
    blotches = torch.zeros_like(noise)
    if mixing.blotchy:
        mean, error, blotches = _remove_blotches(model.vdn, window.components, mixing.members, mean, error, noise)
    mean = mixing.join(mean)
    error, mc_variance, mixed_noise, blotches = (mixing.join(item, 2) for item in (error, mc_variance, noise, blotches))

    evidence, noise, _ = channel.noise.read(model.vdn, window)
    alone, error_alone = d_net_pass(model.vdn.d_net, evidence, ORIENTATIONS[0])
    error_alone = model.calibration.learnt * error_alone + 2 * blotches  # a colour alone keeps them
    worse = blur(_log_ratio(box(error), box(error_alone)), 4) + _log_ratio(blur(mixed_noise, 2), blur(noise, 2))
    share = torch.sigmoid(4 * (worse - HANDICAP))
    share = torch.maximum(share, window.planes.valid - window.components.valid)
    return Answer(
        mean.lerp(alone, share), error.lerp(error_alone, share), mc_variance * (1 - share) ** 2, noise + blotches
    )


def _log_ratio(above: Tensor, below: Tensor) -> Tensor:
    return (above.clamp_min(1e-30).log() - below.clamp_min(1e-30).log()).clamp(-5, 5)


def _remove_blotches(
    vdn: VDN, components: Planes, members: list[int], mean: Tensor, error: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The components' estimate and error without a colour camera's blotches, and the blotches' variance.

    At full resolution they pass for structure. In bins of 2 and 4 pixels they look like noise again.
    """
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
        found = s_net_pass(vdn, planes)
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
