"""What makes the networks' answer fit to measure on. `error` and `noise` are variances."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..model.filters import box, fine_band, local_mean, share_out, stays_under
from ..model.networks import Planes
from ..survey.channel import Channel
from ..survey.colours import Mixing
from ..survey.noise import NoiseLine, noise_kernel
from ..survey.windows import BLOCK, Window

SPOT_THRESHOLD = 0.75  # standard deviations of a matched filter
SPOT_HINT = 0.11  # of σ, for each further one
EVENT = 25  # times the usual squared departure from the neighbouring planes
EVEN_BELOW = 0.1  # photons a pixel. Sparser ones are what σ² shows, and sharing light out by them would add to it.
BEYOND_CEILING = 0.25  # of the range of brightness: the doubt deep in a saturated area


class Answer(NamedTuple):
    mean: Tensor
    error: Tensor
    mc_variance: Tensor
    noise: Tensor

    def lerp(self, other: "Answer", share: Tensor) -> "Answer":
        return Answer(*(own.lerp(its, share) for own, its in zip(self, other, strict=True)))

    def joined(self, mixing: Mixing) -> "Answer":
        """For the colours, if this one is for their components."""
        return Answer(mixing.join(self.mean), *(mixing.join(variance, 2) for variance in self[1:]))


def keep_events(planes: Planes, learnt: Tensor, pretrained: Tensor) -> Tensor:
    """Undo learning where a plane departs from its neighbours as few places do.

    Lessons rarely hold a flash, so learning would lean on the neighbours there too.
    """
    counts = planes.counts[:, : planes.context.shape[1], None, None]
    departure = ((pretrained - planes.context) * counts).sum(1, keepdim=True) * planes.valid
    energy = (box(box(departure)) / counts.sum(1, keepdim=True).clamp_min(1)).square()
    return pretrained.lerp(learnt, stays_under(energy, EVENT * local_mean(energy, planes.valid, BLOCK)))


def finish(window: Window, channel: Channel, answer: Answer) -> Answer:
    noise = sharpen_noise_map(window, channel.lines, answer.mean, answer.noise)
    mean, error = defer_to_raw(window.planes, answer, noise)
    mean, error = hint_at_faint_spots(window, channel, mean, error, noise)
    mean = restore_brightness(window.planes, mean, noise + EVEN_BELOW * photon_height(window, channel) ** 2)
    return Answer(mean, error, answer.mc_variance, noise)


def sharpen_noise_map(window: Window, lines: list[NoiseLine], mean: Tensor, noise: Tensor) -> Tensor:
    """S-Net's σ², with its scatter averaged away and the detail of the denoised picture put in.

    The map follows the noise's energy within 7 × 7 pixels, which scatters by 7% and blurs spots.
    Its ratio to the channel's noise line is smooth, so that ratio is what gets averaged. A second
    average of what the first one missed keeps it from flattening real hills and valleys.
    """
    expected = np.stack([line.at(plane) for line, plane in zip(lines, window.intensity(mean), strict=True)])
    shape = window.pad(expected / window.cleaned.unit**2) + 0.01 * window.planes.floor**2
    valid = window.planes.valid
    ratio = noise * valid / local_mean(shape, valid, 2).clamp_min(1e-30)
    smooth = local_mean(ratio, valid, 8).clamp_min(1e-30)
    return shape * smooth * local_mean(ratio / smooth, valid, 8)


def defer_to_raw(planes: Planes, answer: Answer, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Where the network expects to err by more than the noise, the raw pixel is the better answer.

    A lone photon is far noisier than the smooth map says. Unlike a bright spot, it leaves the estimate little detail.
    """
    detail = local_mean(fine_band(answer.mean).square(), planes.valid, 2)
    noise = torch.maximum(noise, answer.noise - 10 * detail)
    share = torch.where(planes.valid > 0, (noise / answer.error.clamp_min(1e-30)).clamp_max(1), 1)
    return torch.lerp(planes.values, answer.mean, share), share * answer.error


def hint_at_faint_spots(
    window: Window, channel: Channel, mean: Tensor, error: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """Give back a trace of each bright bump in the residual, in proportion to its significance.

    A spot of 1 σ is more likely noise than not, so the posterior mean all but erases it. The trace
    lets such spots stand out as they do under a matched filter, and adds 0.04 σ to a flat area.
    Neighbouring planes reveal lasting spots by themselves, so the trace fades with their number.
    It also fades under a few photons a pixel, where every lone photon is such a bump.
    """
    planes = window.planes
    residual = ((planes.values - mean) * planes.valid * noise.clamp_min(1e-30).rsqrt()).clamp(-6, 6)
    strength = torch.ones_like(planes.floor)
    if mixing := channel.relations.mixing:  # colours that show the same things show the same spots
        strength[mixing.members] = len(mixing.members) ** -0.5
        residual[mixing.members] = (strength * residual)[mixing.members].sum(0)
    taps = np.convolve(np.convolve([1, 1, 1], [1, 1, 1]), [1, 1, 1]) / 27
    overlap = np.correlate(taps, taps, "same")
    sds = [max(overlap @ noise_kernel(row) @ overlap, overlap[3] ** 2) ** 0.5 for row in channel.noise.correlation]
    significance = box(box(box(residual))) / residual.new_tensor(sds).view(-1, 1, 1, 1)
    # Noise may be correlated further than is known, and then such bumps are everywhere.
    significance = significance / local_mean(significance.square(), planes.valid, BLOCK).clamp_min(1).sqrt()
    planes_seen = 1 + planes.counts.sum(1).view(-1, 1, 1, 1)
    hint = SPOT_HINT * strength * (noise / planes_seen).sqrt() * (significance - SPOT_THRESHOLD).clamp(0, 2.5)
    hint = hint * noise / (noise + 2 * photon_height(window, channel) ** 2).clamp_min(1e-30)
    return mean + hint, error + local_mean(hint**2, planes.valid, 8)


def photon_height(window: Window, channel: Channel) -> Tensor:
    """For each colour, on the window's scale."""
    return window.planes.values.new_tensor([line.gain / window.cleaned.unit for line in channel.lines]).view(
        -1, 1, 1, 1
    )


def restore_brightness(planes: Planes, mean: Tensor, noise: Tensor) -> Tensor:
    """Whatever brightness was lost or added goes back, mostly to the noisiest pixels."""
    lost, share = local_mean(planes.values - mean, planes.valid, BLOCK), box(noise * planes.valid)
    return mean + share_out(lost, share, planes.valid, BLOCK)


def _doubt_from_saturation(window: Window, mean: Tensor, noise: Tensor) -> Tensor:
    """The truth may lie any distance above the ceiling, the more so deep in a clipped area.

    Pixels between clipped ones come out too dark as well. Where a share p of a normal distribution is cut off,
    its mean falls by up to 0.8 p / (1 − p) of the standard deviation that is left.
    """
    clipped = window.pad(window.cleaned.clipped)
    height = (window.planes.values * clipped).amax((2, 3), keepdim=True) - mean.amin((2, 3), keepdim=True)
    near = box(clipped)
    share = box(box(near))
    depth = torch.where(clipped > 0, near, share**6)  # the last few unclipped pixels know as little as the rest
    return noise * (clipped + (0.8 * share / (1 - share).clamp_min(0.1)) ** 2) + (BEYOND_CEILING * height * depth) ** 2


def as_images(window: Window, channel: Channel, answer: Answer) -> np.ndarray:
    """The four images in the input's units, with saturated, invalid and padding pixels marked."""
    cleaned, (mean, error, mc_variance, noise) = window.cleaned, answer
    if cleaned.clipped.any():
        error = error + _doubt_from_saturation(window, mean, noise)
    uncertainty = np.sqrt(window.variance(error) + cleaned.stripes_left)
    images = np.stack(
        [window.intensity(mean), uncertainty, window.variance(mc_variance), window.variance(noise)], dtype=np.float32
    )
    images[:, cleaned.flags["invalid"]] = np.nan
    images[1:, cleaned.padding] = 0
    images[0] = np.where(cleaned.padding, cleaned.padding_value, images[0])
    images[1, cleaned.padding & cleaned.clipped] = BEYOND_CEILING * np.ptp(channel.span)  # an all-white window
    return images
