"""One pass of either kind of network over planes, seen in one of eight orientations."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .devices import fast_precision
from .filters import fill, local_mean
from .networks import GRID, LAGS, VDN, CameraEstimate, Colours, Estimate, Evidence, Noise, Planes, gather

TRANSPOSED_LAGS = [LAGS.index(lag[::-1]) for lag in LAGS]
AT_ONCE = 2**18  # pixels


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


def _in_parts(network: nn.Module, batch: Planes | Evidence) -> Any:
    """Large planes go one by one: the system maps big buffers anew each time, which takes a third longer."""
    count = max(AT_ONCE // batch[0][0, 0].numel(), 1)
    parts = [network(type(batch)(*part)) for part in zip(*(item.split(count) for item in batch), strict=True)]
    return parts[0] if len(parts) == 1 else parts[0]._make(map(torch.cat, zip(*parts, strict=True)))


def s_net_pass(vdn: VDN, planes: Planes) -> Noise:
    with torch.no_grad(), fast_precision(planes.values.device):
        noise: Noise = _in_parts(vdn.s_net, planes)
    return noise


def examine(vdn: VDN, planes: Planes, correlation: Tensor, share: Tensor) -> tuple[Evidence, Tensor]:
    """The evidence for D-Net, and σ². `share` says how much of S-Net's estimate is noise."""
    variance = s_net_pass(vdn, planes).variance * share
    return gather(planes, variance, correlation), variance


def d_net_pass(d_net: nn.Module, evidence: Evidence, orientation: Orientation) -> tuple[Tensor, Tensor]:
    """The estimate, and the learnt variance of its error."""
    with fast_precision(evidence.maps.device):
        estimate: Estimate = _in_parts(d_net, orientation.turn(evidence))
    return orientation.undo(estimate.mean), orientation.undo(estimate.log_error.detach()).exp() * evidence.scale**2


def camera_pass(vdn: VDN, colours: Colours, orientation: Orientation) -> CameraEstimate:
    """Each map comes back as planes are held: (N, 1, H, W), with N for colours."""
    with torch.no_grad(), fast_precision(colours.values.device):
        estimate = vdn.camera_net(Colours(*map(orientation.apply, colours)))
    return CameraEstimate(*(orientation.undo(item).transpose(0, 1) for item in estimate))


def paper_pass(network: nn.Module, planes: Planes, black: Tensor, white: Tensor) -> Tensor:
    """The paper's network takes all colours at once, on a scale from `black` to `white`."""
    filled = fill(planes.values, planes.valid, local_mean(planes.values, planes.valid, GRID))
    with fast_precision(filled.device):
        shares = network(((filled - black) / (white - black)).transpose(0, 1))
    return black + (white - black) * shares.transpose(0, 1)
