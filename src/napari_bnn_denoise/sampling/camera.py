"""Pictures from a colour camera.

The camera network finds and removes their noise. D-Net knows structure better and can use other planes, so it has a
say too. It is told of white noise, as loud as the real one is at the scales where that passes for structure.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.filters import local_mean
from ..model.model import Model
from ..model.networks import GRID, LAGS, OPPONENTS, VDN, Planes, gather, turn_colours
from ..model.passes import ORIENTATIONS, camera_pass, d_net_pass
from ..model.twins import rebuild
from ..survey.camera import Camera
from ..survey.channel import Channel
from ..survey.colours import OF_CAMERA
from ..survey.noise import shared_area
from ..survey.windows import Window
from .draws import fixed_samples, moments
from .finishing import Answer
from .unmixing import each_alone

AS_WHITE = 0.8  # of the power that the brightness's noise has at coarse scales
D_NET_ODDS = 2 / 3  # against the camera network, for each plane that D-Net sees


def denoise_camera(model: Model, channel: Channel, window: Window, samples: int, twins: float) -> Answer:
    assert channel.camera
    seen, white = _by_camera_net(model.vdn, channel.camera, window, samples)
    planes = Planes(*(item[:3] for item in window.components))
    evidence = gather(planes, white, white.new_zeros(3, len(LAGS)))
    first, error = d_net_pass(model.vdn.d_net, evidence, ORIENTATIONS[0])
    mean, mc_variance = moments(fixed_samples(model.vdn.d_net, evidence, first, samples // 2), first)

    share = 1 - 1 / (1 + D_NET_ODDS * (1 + planes.counts[0].sum()))
    mean = turn_colours(seen.mean.transpose(0, 1), OPPONENTS).transpose(0, 1).lerp(mean, share)
    if twins:
        mean = mean.lerp(rebuild(planes, OF_CAMERA.members, mean, white), twins)
    error, mc_variance = (
        own.lerp(OF_CAMERA.join(item, 2), share) for own, item in ((seen.error, error), (seen.mc_variance, mc_variance))
    )
    # That leaves a fourth colour, and pixels at which another colour is missing.
    *parts, covered = (
        F.pad(item, (0,) * 7 + (channel.stack.colours - 3,))
        for item in (OF_CAMERA.join(mean), error, mc_variance, seen.noise, planes.valid)
    )
    answer, left = Answer(*parts), window.planes.valid - covered
    return answer.lerp(each_alone(model, channel, window), left) if left.any() else answer


def _by_camera_net(vdn: VDN, camera: Camera, window: Window, samples: int) -> tuple[Answer, Tensor]:
    """Its answer for red, green and blue, and the σ² of the white noise that stands for the camera's."""
    colours = window.colours
    first = camera_pass(vdn, colours, ORIENTATIONS[0])
    others = (camera_pass(vdn, colours, orientation).mean for orientation in ORIENTATIONS[1:samples])
    mean, mc_variance = moments(((item, 1) for item in (first.mean, *others)), first.mean)
    # Missing pixels are filled in, and constant areas stay as they are.
    share = torch.where(window.components.valid[:1] > 0, camera.believed(window, first) * colours.valid, 1)
    noise = first.noise * share
    white = AS_WHITE * shared_area(camera.of_brightness) * local_mean(noise[3:4], colours.valid, GRID)
    answer = Answer(window.planes.values[:3].lerp(mean, share), first.error * share, mc_variance * share**2, noise[:3])
    return answer, white.expand(3, -1, -1, -1)
