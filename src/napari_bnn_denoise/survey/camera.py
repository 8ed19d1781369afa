"""Recognises a colour camera, whose noise is too coarse and too patchy for S-Net."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..model.filters import blur, enlarge, fine_band
from ..model.networks import GRID, VDN, CameraEstimate
from ..model.passes import ORIENTATIONS, camera_pass
from .blocks import Blocks, by_colour
from .noise import NoiseLimit, fit_noise_limit
from .windows import Window

UNEVEN = 4  # one camera's colours differ by less in the size of their finest band
CONVINCING = 2  # log odds; in doubt, S-Net and learning do less harm
AGREEING, PLACES = 0.75, 0.2  # it must find this share of S-Net's σ², in this share of the places
ALIASED = 0.08  # of the energy of fine detail, which the mosaic turns into false colour
PATCHY = 4  # times the quietest places' σ²; a camera that smooths its pictures spares the busy places


class Camera(NamedTuple):
    of_colours: np.ndarray  # the noise's correlation at LAGS
    of_brightness: np.ndarray
    limits: list[NoiseLimit]

    def within_limit(self, blocks: Blocks, estimate: CameraEstimate) -> Tensor:
        """The share of its σ² that quiet places bear out. The mosaic gives texture false colour, like noise."""
        share = np.median((blocks.under(self.limits) / blocks.variance)[:3], 0).clip(1e-3, 1)
        return enlarge(estimate.noise.new_tensor(share)[None, None], GRID)


def unaliased(estimate: CameraEstimate) -> Tensor:
    """The share of its σ² that fine detail nearby cannot explain."""
    texture = blur(fine_band(estimate.mean.mean(0, keepdim=True)).square(), 4)
    noise = blur(estimate.noise[:3].mean(0, keepdim=True), 4) + 1e-20
    return (noise / (noise + ALIASED * texture)).clamp_min(1e-3)


def find_camera(vdn: VDN, windows: list[Window], variances: list[np.ndarray]) -> tuple[Camera, list[np.ndarray]] | None:
    """Takes each window's σ² as S-Net found it, in the image's units, and also returns them corrected."""
    finest = np.mean([window.planes.floor[:3].cpu().numpy() * window.cleaned.unit for window in windows], 0)
    if finest.max() > UNEVEN * finest.min():
        return None
    estimates = [camera_pass(vdn, window.colours, ORIENTATIONS[0]) for window in windows]
    says = [window.colours.valid[..., ::2, ::2] for window in windows]
    sums = [(torch.cat([its.camera, its.votes]) * say).sum((1, 2, 3)) for its, say in zip(estimates, says, strict=True)]
    odds, *votes = (torch.stack(sums).sum(0) / sum(float(say.sum()) + 1e-9 for say in says)).tolist()
    if odds < CONVINCING:
        return None
    blocks = [camera_blocks(window, estimate) for window, estimate in zip(windows, estimates, strict=True)]
    # It overlooks noise that has no colour, as in a tinted grey image. S-Net takes grain for noise, but not everywhere.
    agrees = np.concatenate([_agrees(*item) for item in zip(windows, blocks, variances, strict=True)])
    if agrees.sum() <= PLACES * agrees.size:
        return None
    limits = [fit_noise_limit(level, noise).times(PATCHY) for level, noise, _ in by_colour(blocks)]
    of_colours, of_brightness = np.array(votes, np.float32).reshape(2, -1)
    camera = Camera(of_colours, of_brightness, limits)
    return camera, [
        np.concatenate([window.variance(its.noise[:3] * camera.within_limit(coarse, its) * unaliased(its)), rest[3:]])
        for window, coarse, its, rest in zip(windows, blocks, estimates, variances, strict=True)
    ]


def _agrees(window: Window, blocks: Blocks, variance: np.ndarray) -> np.ndarray:
    """For each usable block of red, green and blue, whether its σ² comes near S-Net's `variance`."""
    by_s_net = Blocks.of(window, [], window.pad(variance / window.cleaned.unit**2))
    return (blocks.variance > AGREEING * by_s_net.variance)[:3][blocks.usable[:3]]


def camera_blocks(window: Window, estimate: CameraEstimate) -> Blocks:
    """An alpha channel gets a row too, which nothing reads."""
    return Blocks.of(window, [], estimate.noise[: len(window.planes.values)])
