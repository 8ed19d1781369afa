"""The test of what was learnt, which decides how much of it to use."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from ..model.networks import VDN, gather
from ..model.passes import ORIENTATIONS, d_net_pass, examine
from ..model.twins import rebuild
from ..survey.noise import noise_kernel
from .lessons import Lesson, answers

HOLE_HANDICAP = 0.008  # of σ², for each further pixel of a hole
STEIN_SLACK = 0.01  # of σ²: how far skewed noise and a slightly wrong σ mislead Stein's estimate
MOSTLY_WRONG = 0.25  # if no more of a change is right, none of it is used
TWIN_HANDICAP = 0.1  # similar patches help hidden pixels more than seen ones
BOLDNESS = {70: 1.15, 700: 0.95}  # after so many steps
NUDGE = 0.3  # of σ


class Score(NamedTuple):
    """Sums over pixels. Of a change to an estimate, the share `agreement / change` is right."""

    agreement: float  # Σ change · (truth − the estimate before it), as far as it can be known
    change: float  # Σ change²
    doubt: float  # the variance of `agreement`

    def share(self, standard_errors: float) -> float:
        return (self.agreement + standard_errors * self.doubt**0.5) / self.change if self.change > 0 else 0.0


class Exam(NamedTuple):
    hidden: Score  # on held-out pixels: free of assumptions, but blind to what visible pixels do
    visible: Score  # on the whole image, by Stein's unbiased risk estimate, which needs σ

    def trust(self, steps: int) -> float:
        """From 0 to 1. The hidden pixels set it; the visible ones can only veto.

        At a high signal-to-noise ratio, learning to fill holes spoils the pixels that are seen. The hidden ones
        judge a single pass, and a mean of several bears more of the change, unless many `steps` have memorised noise.
        """
        boldness = np.interp(np.log1p(steps), np.log1p(list(BOLDNESS)), list(BOLDNESS.values()))
        visible = self.visible.share(1)
        trust = min(boldness * self.hidden.share(-0.5), visible, 2 * (visible - MOSTLY_WRONG))
        return float(np.clip(np.nan_to_num(trust), 0, 1))


@torch.no_grad()
def sit_exam(vdn: VDN, learnt: nn.Module, lessons: list[Lesson]) -> Exam:
    scores = [(_on_hidden(vdn, learnt, lesson), _on_visible(vdn, learnt, lesson)) for lesson in lessons]
    return Exam(*(Score(*sums) for sums in np.sum(scores, 0).tolist()))


@torch.no_grad()
def share_of_twins(vdn: VDN, d_net: nn.Module, lessons: list[Lesson], members: list[int]) -> float:
    """How far to move from the network's estimate towards the one rebuilt from similar patches."""
    scores = []
    for lesson in lessons:
        planes = lesson.planes.without(lesson.held_out[1])
        evidence, noise = examine(vdn, planes, lesson.correlation, lesson.noise_share)
        passes = [d_net_pass(d_net, evidence, orientation) for orientation in ORIENTATIONS[:4]]
        before, error = (torch.stack(items).mean(0) for items in zip(*passes, strict=True))
        scores.append(_judge(lesson, before, rebuild(planes, members, before, noise), noise + error))
    return float(np.clip(np.nan_to_num(Score(*np.sum(scores, 0).tolist()).share(-0.5)) - TWIN_HANDICAP, 0, 1))


def _on_hidden(vdn: VDN, learnt: nn.Module, lesson: Lesson) -> Score:
    planes = lesson.planes.without(lesson.held_out[1])
    evidence, noise = examine(vdn, planes, lesson.correlation, lesson.noise_share)
    before, error = d_net_pass(vdn.d_net, evidence, ORIENTATIONS[0])
    return _judge(lesson, before, d_net_pass(learnt, evidence, ORIENTATIONS[0])[0], noise + error)


def _judge(lesson: Lesson, before: Tensor, after: Tensor, variance: Tensor) -> Score:
    """Score a change between two estimates that never saw the held-out pixels."""
    centres, hidden = lesson.held_out
    scored = centres * lesson.targets
    weight = scored / variance.sqrt()
    change = (after - before) * weight
    missed = (answers(lesson.planes.without(hidden), before, lesson.faint_correlation) - before) * weight
    # Skill at filling holes, or noise shared beyond them, could explain this much.
    handicap = scored * HOLE_HANDICAP * (lesson.hole.area - 1)
    return _score(change * missed - handicap, change**2, (change * (missed - change)) ** 2)


def _on_visible(vdn: VDN, learnt: nn.Module, lesson: Lesson) -> Score:
    """The residual holds the noise, too. How much of it the change follows shows when noise is added."""
    planes, noise = lesson.planes, lesson.noise_map
    probe = noise.sqrt() * _noise_like(lesson)
    plain = gather(planes, noise, lesson.correlation)
    # Untold of the added noise, a network that has learnt fine texture would take it for more.
    louder = (1 + NUDGE**2) * noise
    nudged = gather(planes._replace(values=planes.values + NUDGE * probe), louder, lesson.correlation)
    change = d_net_pass(learnt, plain, ORIENTATIONS[0])[0] - lesson.estimate
    moved = d_net_pass(learnt, nudged, ORIENTATIONS[0])[0] - d_net_pass(vdn.d_net, nudged, ORIENTATIONS[0])[0]
    weight = lesson.targets / lesson.noise_variance
    agreement = weight * (change * (planes.values - lesson.estimate) - probe * (moved - change) / NUDGE)
    # No credit where the estimate will give way to the raw pixel: σ is least sure there.
    agreement = agreement * (1 - lesson.error / noise.clamp_min(1e-30)).clamp_min(0)
    return _score(agreement + STEIN_SLACK * lesson.targets, weight * change**2, agreement**2)


def _noise_like(lesson: Lesson) -> Tensor:
    """Noise of unit variance with the lesson's correlation."""
    shape = lesson.targets.shape[2:]
    planes: list[np.ndarray] = []
    for correlation in lesson.correlation.cpu().numpy():
        power = np.fft.fft2(np.fft.ifftshift(noise_kernel(correlation))).real
        taps = np.fft.fftshift(np.fft.ifft2(np.sqrt(power.clip(0))).real)
        planes.append(ndimage.convolve(np.random.default_rng(len(planes)).normal(size=shape), taps))
    return torch.from_numpy(np.array(planes, np.float32)[:, None]).to(lesson.targets.device)


def _score(*terms: Tensor) -> Score:
    return Score(*(float(term.sum()) for term in terms))
