"""The data terms of single-image learning. Each also gives the mean squared miss on hidden pixels over σ²."""

from typing import NamedTuple

from torch import Tensor, nn

from ..model.networks import VDN, Planes
from ..model.passes import Orientation, d_net_pass, examine, paper_pass
from ..settings import Preset
from .lessons import answers

USUAL_MISS = 1.5  # times σ²


class AdaptingTask(NamedTuple):
    """Crops of a lesson, with some pixels hidden."""

    planes: Planes
    scored: Tensor
    correlation: Tensor
    faint_correlation: Tensor
    pretrained: Tensor
    noise_share: Tensor
    noise_variance: Tensor
    orientation: Orientation


class PaperTask(NamedTuple):
    planes: Planes  # with hidden pixels, and any injected noise
    raw: Tensor
    hidden: Tensor
    targets: Tensor
    black: Tensor
    white: Tensor
    noise_variance: Tensor | float


def adapting_loss(vdn: VDN, plan: Preset, network: nn.Module, task: AdaptingTask) -> tuple[Tensor, Tensor]:
    """Pixels count by 1 / σ: between the raw error, which bright areas rule, and the likelihood.

    Visible pixels have no target, so they are tied to the pretrained estimate lest they drift.
    """
    evidence, noise = examine(vdn, task.planes, task.correlation, task.noise_share)
    mean, error = d_net_pass(network, evidence, task.orientation)
    weight = (noise * task.noise_variance).rsqrt()
    # Where neighbours predict far worse than the noise, the final passes rely on the pixel itself.
    reliance = noise / (noise + error)
    missed = task.scored * (mean - answers(task.planes, mean, task.faint_correlation)).square()
    drift = (weight * evidence.valid * (mean - task.pretrained).square()).mean()
    loss = (weight * reliance**2 * missed).sum() / task.scored.sum().clamp_min(1) + plan.anchor * drift
    miss = missed.sum().detach() / (task.scored * noise).sum().clamp_min(1e-30)
    # Holes in a bright channel are missed by many σ, which would drown what a dim one has to teach.
    return loss * (1 - plan.keep) / (miss / USUAL_MISS).clamp_min(1) ** 2, miss


def paper_loss(plan: Preset, network: nn.Module, task: PaperTask) -> tuple[Tensor, Tensor]:
    """Equations 17 and 24 over σ̄², per pixel."""
    missed = task.hidden * task.targets * (paper_pass(network, task.planes, task.black, task.white) - task.raw).square()
    loss = missed.sum() / task.targets.sum().clamp_min(1) / task.noise_variance
    return loss, loss.detach() / (1 - plan.keep)
