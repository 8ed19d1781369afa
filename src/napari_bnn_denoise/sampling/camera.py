"""Pictures from a colour camera.

The camera network finds and removes their noise. D-Net adds what other planes show, and `best` what similar patches do.
Both are told of white noise, as loud as the real one is at the coarse scales where it passes for structure.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.filters import local_mean
from ..model.model import Model
from ..model.networks import GRID, LAGS, OPPONENTS, Planes, gather, turn_colours
from ..model.passes import ORIENTATIONS, camera_pass, d_net_pass
from ..model.twins import rebuild
from ..survey.camera import Camera, camera_blocks, unaliased
from ..survey.channel import Channel
from ..survey.colours import OF_CAMERA
from ..survey.noise import shared_area
from ..survey.windows import Window
from .draws import fixed_samples, moments
from .finishing import Answer
from .unmixing import each_alone

FOR_TWINS = 2.2  # times that level; overlapping patches share their noise


def denoise_camera(model: Model, channel: Channel, window: Window, samples: int, twins: float) -> Answer:
    assert channel.camera
    rgb, white = _by_camera_net(model, channel.camera, window, samples)
    planes = Planes(*(item[:3] for item in window.components))
    if channel.relations.axes:
        evidence = gather(planes, white, white.new_zeros(3, len(LAGS)))
        first, error = d_net_pass(model.vdn.d_net, evidence, ORIENTATIONS[0])
        mean, mc_variance = moments(fixed_samples(model.vdn.d_net, evidence, first, samples // 2), first)
        in_context = Answer(mean, model.calibration.learnt * error, mc_variance, white).joined(OF_CAMERA)
        rgb = rgb.lerp(in_context._replace(noise=rgb.noise), 1 - 1 / (1 + planes.counts[0].sum()))
    if twins:
        guide = turn_colours(rgb.mean, OPPONENTS, axis=0)
        rebuilt = OF_CAMERA.join(rebuild(planes, OF_CAMERA.members, guide, FOR_TWINS * white))
        rgb = rgb._replace(mean=rgb.mean.lerp(rebuilt, twins))
    # That leaves a fourth colour, and pixels at which another colour is missing.
    *parts, covered = (F.pad(item, (0,) * 7 + (channel.stack.colours - 3,)) for item in (*rgb, planes.valid))
    answer, left = Answer(*parts), window.planes.valid - covered
    return answer.lerp(each_alone(model, channel, window), left) if left.any() else answer


def _by_camera_net(model: Model, camera: Camera, window: Window, samples: int) -> tuple[Answer, Tensor]:
    """Its answer for red, green and blue, and the σ² of the white noise that stands for the camera's."""
    vdn, colours = model.vdn, window.colours
    first = camera_pass(vdn, colours, ORIENTATIONS[0])
    others = (camera_pass(vdn, colours, orientation).mean for orientation in ORIENTATIONS[1:samples])
    mean, mc_variance = moments(((item, 1) for item in (first.mean, *others)), first.mean)
    # Missing pixels are filled in, and constant areas stay as they are.
    limited = camera.within_limit(camera_blocks(window, first), first) * colours.valid
    share, doubted = (
        torch.where(window.components.valid[:1] > 0, item, 1) for item in (limited * unaliased(first), limited)
    )
    noise = first.noise * share
    white = shared_area(camera.of_brightness) * local_mean(noise[3:4], colours.valid, GRID)
    error = model.calibration.camera * first.error * doubted  # to leave false colour in makes it no surer
    answer = Answer(window.planes.values[:3].lerp(mean, share), error, mc_variance * share**2, noise[:3])
    return answer, white.expand(3, -1, -1, -1)
