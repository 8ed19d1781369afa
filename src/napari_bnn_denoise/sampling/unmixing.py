"""From the answer for principal components back to one for the colours."""

import torch
from torch import Tensor

from ..model.filters import blur, box
from ..model.model import Model
from ..model.passes import ORIENTATIONS, d_net_pass
from ..survey.channel import Channel
from ..survey.windows import Window
from .camera import blend
from .finishing import Answer

HANDICAP = 1.3  # a logarithm. A colour alone gets only one pass, and minor components expect more error than they have.


def unmix(model: Model, channel: Channel, window: Window, answer: Answer, camera: Answer | None) -> Answer:
    """Each colour is also estimated alone, which takes over where it meets far less noise and error.

    That is beside a gap or a dazzling spot in another colour. A colour alone misjudges a `camera`'s noise, and then
    serves in gaps only.
    """
    mixing = channel.relations.mixing
    assert mixing
    mixed = Answer(mixing.join(answer.mean), *(mixing.join(item, 2) for item in answer[1:]))
    share = window.planes.valid - window.components.valid
    if camera:
        mixed = blend(mixed, camera, window)
        if not share.any():
            return mixed

    evidence, noise, _ = channel.noise.read(model.vdn, window)
    alone, error_alone = d_net_pass(model.vdn.d_net, evidence, ORIENTATIONS[0])
    error_alone = model.calibration.learnt * error_alone
    if camera:
        noise = mixed.noise.lerp(noise, share)
    else:
        worse = blur(_log_ratio(box(mixed.error), box(error_alone)), 4) + _log_ratio(
            blur(mixed.noise, 2), blur(noise, 2)
        )
        share = torch.maximum(share, torch.sigmoid(4 * (worse - HANDICAP)))
    return Answer(
        mixed.mean.lerp(alone, share), mixed.error.lerp(error_alone, share), mixed.mc_variance * (1 - share) ** 2, noise
    )


def _log_ratio(above: Tensor, below: Tensor) -> Tensor:
    return (above.clamp_min(1e-30).log() - below.clamp_min(1e-30).log()).clamp(-5, 5)
