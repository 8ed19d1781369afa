"""Pictures from a colour camera.

The camera network finds and removes their noise. D-Net knows structure better and can use other planes, so it has a
say too.
"""

import torch
from torch import Tensor

from ..model.filters import local_mean
from ..model.networks import GRID, VDN, Evidence, gather
from ..model.passes import ORIENTATIONS, camera_pass
from ..survey.channel import Channel
from ..survey.noise import shared_area
from ..survey.windows import Window
from .draws import moments
from .finishing import Answer

AS_WHITE = 0.8  # of the power that the brightness's noise has at coarse scales
D_NET_SHARE = 0.4  # in a single image


def see_camera(
    vdn: VDN, channel: Channel, window: Window, noise: Tensor, samples: int
) -> tuple[Answer, Evidence, Tensor]:
    """The camera network's answer for red, green and blue; then D-Net's evidence for the components, and its σ².

    D-Net is told of white noise, as loud as the real one is at the scales where it can be mistaken for structure.
    """
    camera, colours = channel.camera, window.colours
    assert camera
    first = camera_pass(vdn, colours, ORIENTATIONS[0])
    others = (camera_pass(vdn, colours, orientation).mean for orientation in ORIENTATIONS[1:samples])
    mean, mc_variance = moments(((item, 1) for item in (first.mean, *others)), first.mean)
    share = torch.where(colours.valid > 0, camera.believed(window, first), 1)
    mean, found = window.planes.values[:3].lerp(mean, share), first.noise * share

    noise, correlation = noise.clone(), noise.new_tensor(channel.component_noise.correlation)
    noise[:3] = AS_WHITE * shared_area(camera.of_brightness) * local_mean(found[3:4], colours.valid, GRID)
    correlation[:3] = 0
    answer = Answer(mean, first.error * share, mc_variance * share**2, found[:3])
    return answer, gather(window.components, noise, correlation), noise


def blend(of_d_net: Answer, camera: Answer, window: Window) -> Answer:
    """The more planes D-Net has seen, the more it counts."""
    odds = D_NET_SHARE / (1 - D_NET_SHARE) * (1 + window.planes.counts[0].sum())
    share = odds / (1 + odds)
    blended = [theirs.lerp(its[:3], share) for its, theirs in zip(of_d_net[:3], camera[:3], strict=True)]
    return Answer(*(torch.cat([rgb, alpha[3:]]) for rgb, alpha in zip([*blended, camera.noise], of_d_net, strict=True)))
