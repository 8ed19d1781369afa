"""From the answer for principal components back to one for the colours."""

import torch
from torch import Tensor

from ..model.filters import blur, box
from ..model.model import Model
from ..model.passes import ORIENTATIONS, d_net_pass
from ..survey.channel import Channel
from ..survey.windows import Window
from .finishing import Answer

HANDICAP = 1.3  # a logarithm. A colour alone gets only one pass, and minor components expect more error than they have.


def unmix(model: Model, channel: Channel, window: Window, answer: Answer) -> Answer:
    """Each colour is also estimated alone, which takes over where it meets far less noise and error.

    That is beside a gap or a dazzling spot in another colour.
    """
    mixing, alone = channel.relations.mixing, each_alone(model, channel, window)
    assert mixing
    mixed = answer.joined(mixing)
    worse = blur(_log_ratio(box(mixed.error), box(alone.error)), 4)
    worse += _log_ratio(blur(mixed.noise, 2), blur(alone.noise, 2))
    share = torch.maximum(torch.sigmoid(4 * (worse - HANDICAP)), window.planes.valid - window.components.valid)
    return mixed.lerp(alone, share)._replace(mc_variance=(1 - share) ** 2 * mixed.mc_variance, noise=alone.noise)


def each_alone(model: Model, channel: Channel, window: Window) -> Answer:
    """One pass over each colour, without the others."""
    evidence, noise, _ = channel.noise.read(model.vdn, window)
    mean, error = d_net_pass(model.vdn.d_net, evidence, ORIENTATIONS[0])
    return Answer(mean, model.calibration.learnt * error, torch.zeros_like(mean), noise)


def _log_ratio(above: Tensor, below: Tensor) -> Tensor:
    return (above.clamp_min(1e-30).log() - below.clamp_min(1e-30).log()).clamp(-5, 5)
