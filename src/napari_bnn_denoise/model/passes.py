"""One pass of either kind of network over planes, seen in one of eight orientations."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .devices import fast_precision
from .filters import blur, box, fill, local_mean
from .networks import GRID, LAGS, VDN, Evidence, Noise, Planes, gather

TRANSPOSED_LAGS = [LAGS.index(lag[::-1]) for lag in LAGS]
CORNER_RESPONSE = (-4 / 3, -4 / 3, 16 / 9, 1 / 3, 1 / 3, 0, 0)  # of a second difference along both axes, at LAGS
SCATTER = 1.15  # allows for chance in the energy of some hundred pixels


class Orientation(NamedTuple):
    flips: tuple[int, ...]
    transposed: bool

    def apply(self, image: Tensor) -> Tensor:
        return (image.mT if self.transposed else image).flip(self.flips).contiguous()

    def undo(self, image: Tensor) -> Tensor:
        image = image.flip(self.flips)
        return image.mT if self.transposed else image

    def turn(self, evidence: Evidence) -> Evidence:
        traits = evidence.traits
        if self.transposed:
            traits = torch.stack([*(traits[:, lag] for lag in TRANSPOSED_LAGS), *traits[:, len(LAGS) :].T], 1)
        return Evidence(self.apply(evidence.maps), traits)


# The first four are the rotations, whose mean treats all pixels of a 2 × 2 block alike.
ORIENTATIONS = [
    Orientation(flips, transposed)
    for flips, transposed in (
        ((), False), ((2,), True), ((2, 3), False), ((3,), True),
        ((2,), False), ((), True), ((3,), False), ((2, 3), True),
    )
]  # fmt: skip


def s_net_pass(vdn: VDN, planes: Planes) -> Noise:
    with torch.no_grad(), fast_precision(planes.values.device):
        return vdn.s_net(planes)


def noise_share(planes: Planes, variance: Tensor, correlation: Tensor) -> Tensor:
    """How much of S-Net's σ² can be noise at most. It takes some fine texture for noise, too.

    Noise reaches the corners of the spectrum, and texture hardly does. Strongly correlated noise leaves too
    little there to tell.
    """
    passed = (1 + correlation.clamp_min(0) @ correlation.new_tensor(CORNER_RESPONSE)).view(-1, 1, 1, 1)
    corner = F.pad(planes.values, (1, 1, 1, 1), mode="reflect").diff(2, 2).diff(2, 3).square() / 36
    # Pixels count by their σ, or the black field around a spot would speak for it.
    whole, sigma = box(planes.valid) > 0.99, variance.sqrt().clamp_min(1e-15)
    unseen = 0.02 * blur(sigma, GRID)
    seen = (blur(corner / sigma * whole, GRID) + unseen) / (blur(sigma * whole, GRID) + unseen)
    return torch.where(passed > 0.6, (SCATTER * seen / passed).clamp(0.1, 1), 1)


def examine(vdn: VDN, planes: Planes, correlation: Tensor, share: Tensor | None = None) -> tuple[Evidence, Tensor]:
    """The evidence for D-Net, and σ². Masked planes need the `noise_share` of the whole ones."""
    variance = s_net_pass(vdn, planes).variance
    variance = variance * (noise_share(planes, variance, correlation) if share is None else share)
    return gather(planes, variance, correlation), variance


def d_net_pass(d_net: nn.Module, evidence: Evidence, orientation: Orientation) -> tuple[Tensor, Tensor]:
    """The estimate, and the learnt variance of its error."""
    with fast_precision(evidence.maps.device):
        estimate = d_net(orientation.turn(evidence))
    return orientation.undo(estimate.mean), orientation.undo(estimate.log_error.detach()).exp() * evidence.scale**2


def paper_pass(network: nn.Module, planes: Planes, black: Tensor, white: Tensor) -> Tensor:
    """The paper's network takes all colours at once, on a scale from `black` to `white`."""
    filled = fill(planes.values, planes.valid, local_mean(planes.values, planes.valid, GRID))
    with fast_precision(filled.device):
        shares = network(((filled - black) / (white - black)).transpose(0, 1))
    return black + (white - black) * shares.transpose(0, 1)
