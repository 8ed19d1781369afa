"""Windows made ready to learn from."""

import functools
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.filters import box
from ..model.masks import Hole, hide
from ..model.networks import LAGS, VDN, Planes
from ..model.passes import ORIENTATIONS, d_net_pass
from ..survey.channel import Channel
from ..survey.windows import Window

HELD_OUT = 0.1
STRONG = 0.1  # correlation from which a neighbour is hidden along with a pixel
MINOR = 0.2  # how often a minor component is drawn beside the first, which has most of the error


@dataclass(frozen=True, eq=False)
class Lesson:
    planes: Planes
    correlation: Tensor
    hole: Hole
    faint_correlation: Tensor  # with the next row and the next column
    targets: Tensor  # 1 where a pixel may be predicted and scored
    turns: list[float]  # how often each colour is drawn
    estimate: Tensor  # of the pretrained network
    error: Tensor  # its learnt variance
    noise_map: Tensor
    noise_share: Tensor  # of S-Net's σ²
    noise_variance: Tensor  # the map's mean
    black: Tensor  # the ends of the paper's scale
    white: Tensor
    unit: float

    @property
    def promise(self) -> float:
        """Near 1 where most of the noise can be removed, and small where the raw pixels can hardly be bettered."""
        error, noise = (float((item * self.targets).sum()) for item in (self.error, self.noise_map))
        return 1 / (1 + 30 * (error / max(noise, 1e-30)) ** 2)

    @functools.cached_property
    def held_out(self) -> tuple[Tensor, Tensor]:
        """The centres and holes of the test. They ignore the seed, so a saved model meets them again."""
        uniform = torch.rand(self.targets.shape[2:], generator=torch.Generator().manual_seed(0), dtype=torch.float32)
        return hide(uniform[None, None].to(self.targets.device), 1 - HELD_OUT, self.hole)


def answers(seen: Planes, estimate: Tensor, faint_correlation: Tensor) -> Tensor:
    """Hidden pixels less the noise that their visible neighbours give away.

    Even a correlation of 0.05 would otherwise be learnt, and cost more than learning gains.
    """
    noise = F.pad((seen.values - estimate.detach()) * seen.valid, (1, 1, 1, 1))
    rows, columns = noise[..., :-2, 1:-1] + noise[..., 2:, 1:-1], noise[..., 1:-1, :-2] + noise[..., 1:-1, 2:]
    return seen.values - faint_correlation[0] * rows - faint_correlation[1] * columns


@torch.no_grad()
def prepare_lesson(vdn: VDN, channel: Channel, window: Window) -> Lesson:
    planes = window.components
    evidence, variance, share = channel.component_noise.read(vdn, window)
    correlation = variance.new_tensor(channel.component_noise.correlation)
    estimate, error = d_net_pass(vdn.d_net, evidence, ORIENTATIONS[0])
    targets = planes.valid * (box(window.pad(window.cleaned.clipped)) < 0.5)
    hole, faint = _shared_noise(channel.component_noise.correlation, (planes.values - estimate) * targets)
    typical = (variance * planes.valid).sum() / planes.valid.sum().clamp_min(1) + 1e-20
    scale = *paper_scale(channel, window), window.cleaned.unit
    turns = targets.sum((1, 2, 3)) + 1e-3
    turns[channel.component_noise.members[1:]] *= MINOR
    return Lesson(
        planes, correlation, hole, faint, targets, turns.tolist(), estimate, error, variance, share, typical, *scale
    )


def paper_scale(channel: Channel, window: Window) -> tuple[Tensor, Tensor]:
    black, white = (
        torch.from_numpy(((level - window.cleaned.offset) / window.cleaned.unit).astype(np.float32))[:, None]
        for level in channel.span
    )
    return black.to(window.planes.values.device), white.to(window.planes.values.device)


def _shared_noise(correlation: np.ndarray, residual: Tensor) -> tuple[Hole, Tensor]:
    """The hole that hides strongly correlated neighbours, and the faint correlation of those it leaves.

    S-Net's estimate is too coarse for the faint correlation of most scanners. The residual's second
    difference across an axis holds almost no signal, and gives the correlation along it to ±0.005.
    """
    reaches, faint = [], []
    for axis, across in ((2, 3), (3, 2)):
        noise = residual.diff(2, across)
        noise = noise / (box(box(box(noise.square()))).sqrt() + 0.1 * noise.abs().mean() + 1e-12)
        noise = noise.movedim(axis, 0)
        power = noise.square().mean().clamp_min(1e-12)
        measured = {lag: float((noise[lag:] * noise[:-lag]).mean() / power) for lag in (1, 2, 3)}
        learnt = {lag: correlation[:, LAGS.index((lag, 0) if axis == 2 else (0, lag))].max() for lag in measured}
        reaches.append(max((lag for lag in measured if max(abs(measured[lag]), learnt[lag]) > STRONG), default=0))
        faint.append(0.0 if reaches[-1] else measured[1])
    return Hole(*reaches), residual.new_tensor(faint)
