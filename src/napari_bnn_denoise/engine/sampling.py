"""Monte Carlo over weights, masks and orientations: the estimate of one tile, and its error."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..model.filters import box, local_mean
from ..model.model import Model
from ..model.networks import Evidence, gather
from ..settings import PRESETS, Settings
from ..stacks.stack import Region
from .lessons import paper_scale, saturated
from .passes import ORIENTATIONS, d_net_pass, examine, paper_pass
from .survey import Channel
from .windows import BLOCK, Window, WindowReader

HALO = 64
MASK_PERIOD = 509  # a prime, so that masks never fall in step with the networks' grids
HIDDEN_SHARE = 0.01  # in each pass of an adapted network; 5% already costs 0.03 dB
SMALLEST_RETRY = 128


class Tile(NamedTuple):
    images: np.ndarray  # (denoised, uncertainty, mc_variance, noise_variance), each (colours, rows, columns)
    counts: dict[str, int]  # of invalid, padding, hot and clipped pixels


class Sampler:
    """Estimates any region of one channel. The answer does not depend on which came before."""

    def __init__(self, model: Model, channel: Channel, trust: float, settings: Settings, device: torch.device) -> None:
        self.model, self.channel, self.trust, self.settings, self.device = model, channel, trust, settings, device
        self.reader: WindowReader = channel.reader(device)
        self.correlation = torch.from_numpy(channel.correlation).to(device)
        self.posterior = model.posterior if trust > 0 else None

    def estimate(self, region: Region, samples: int) -> Tile:
        """A device that runs out of memory gets the region in halves."""
        try:
            return self._estimate(region, samples)
        except torch.OutOfMemoryError:
            place, rows, columns = region
            if max(_length(rows), _length(columns)) <= SMALLEST_RETRY:
                raise
        if _length(rows) > _length(columns):
            axis, halves = 2, [self.estimate(Region(place, half, columns), samples) for half in _halve(rows)]
        else:
            axis, halves = 3, [self.estimate(Region(place, rows, half), samples) for half in _halve(columns)]
        counts = Counter(halves[0].counts)
        counts.update(halves[1].counts)
        return Tile(np.concatenate([half.images for half in halves], axis), dict(counts))

    @torch.no_grad()
    def _estimate(self, region: Region, samples: int) -> Tile:
        cuts = zip(region[1:], self.channel.stack.plane_shape, strict=True)
        rows, columns = (
            slice(max(cut.start - HALO, 0) // BLOCK * BLOCK, min(cut.stop + HALO, size)) for cut, size in cuts
        )
        window = self.reader.read(Region(region.place, rows, columns))
        evidence, noise = examine(self.model.vdn, window.planes, self.correlation)
        mean, spread, error = self._average(window, evidence, noise, samples)
        images = self._to_images(window, mean, spread, error, self._sharpen(window, mean, noise))

        inner = np.s_[
            ...,
            region.rows.start - rows.start : region.rows.stop - rows.start,
            region.columns.start - columns.start : region.columns.stop - columns.start,
        ]
        cleaned = window.cleaned
        invalid = np.isnan(cleaned.values) & ~cleaned.padding & ~cleaned.hot
        images[:, invalid] = np.nan
        images[1:, cleaned.padding] = 0
        images[0] = np.where(cleaned.padding, cleaned.padding_value, images[0])
        flags = {
            "invalid": invalid,
            "padding": cleaned.padding,
            "hot": cleaned.hot,
            "clipped": window.crop(saturated(self.channel, window)),
        }
        return Tile(images[inner], {name: int(flag[inner].sum()) for name, flag in flags.items()})

    def _average(
        self, window: Window, evidence: Evidence, noise: Tensor, samples: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, the Monte Carlo variance, and the variance of the mean's error."""
        pretrained, learnt_error = d_net_pass(self.model.vdn.d_net, evidence, ORIENTATIONS[0])
        total, squares, count = (torch.zeros_like(pretrained) for _ in range(3))
        for sample, weight in self._draw(window, evidence, noise, pretrained, samples):
            offset = sample - pretrained  # small, so that float32 keeps its variance
            total, squares, count = total + weight * offset, squares + weight * offset**2, count + weight
        shift = total / count
        spread = (squares / count - shift**2).clamp_min(0)
        mean = pretrained + shift
        if self.posterior and self.posterior.from_paper:
            # If VDN gives the posterior mean, any other estimate errs by its distance from that, too.
            return mean, spread, learnt_error + 0.5 * (shift**2 + box(shift**2))

        # Whatever brightness the network lost or added goes back, mostly to the noisiest pixels.
        valid = window.planes.valid
        lost, share = local_mean(window.planes.values - mean, valid, BLOCK), evidence.scale**2
        mean = mean + lost * share / local_mean(share, valid, BLOCK).clamp_min(1e-30)
        of_learnt, of_spread = self.model.calibration
        return mean, spread, of_learnt * learnt_error + of_spread * box(spread)

    def _draw(
        self, window: Window, evidence: Evidence, noise: Tensor, pretrained: Tensor, samples: int
    ) -> Iterator[tuple[Tensor, Tensor | float]]:
        """Samples of the estimate, each with the pixels at which it counts."""
        posterior, settings = self.posterior, self.settings
        if posterior is None:
            yield pretrained, 1
            for orientation in ORIENTATIONS[1:samples]:
                yield d_net_pass(self.model.vdn.d_net, evidence, orientation)[0], 1
            return

        generator = torch.Generator(self.device).manual_seed(settings.seed)
        centre = (
            posterior.mean if posterior.from_paper else torch.lerp(posterior.prior_mean, posterior.mean, self.trust)
        )
        spread, theta = posterior.spread, torch.empty_like(centre)
        network = posterior.network(theta)
        for number in range(samples):
            if posterior.from_paper:
                torch.addcmul(centre, spread, posterior.draw_noise(generator), out=theta)
                planes = window.planes.without((self._uniform(window, 2 * number) >= PRESETS["paper"].keep).float())
                black, white = paper_scale(self.channel, window)
                injected = torch.special.ndtri(self._uniform(window, 2 * number + 1).clamp_min(1e-7))
                planes = planes._replace(values=planes.values + self.model.injected_noise * (white - black) * injected)
                yield paper_pass(network, planes, black, white), 1
                continue
            # Draws come in opposite pairs, which cancel in the mean but not in the variance.
            theta.copy_(2 * centre - theta if number % 2 else centre + spread * posterior.draw_noise(generator))
            # The masks take turns, so that no pixel is hidden twice.
            hidden = ((self._uniform(window, 0) + number / samples) % 1 < HIDDEN_SHARE).float()
            masked = gather(window.planes.without(hidden), noise, self.correlation)
            yield d_net_pass(network, masked, ORIENTATIONS[number % len(ORIENTATIONS)])[0], 1 - hidden

    def _uniform(self, window: Window, stream: int) -> Tensor:
        """Random numbers that depend on the seed and on the position in the plane, so that tiles agree."""
        colours, _, height, width = window.planes.values.shape
        table = np.random.default_rng([self.settings.seed, stream]).random(
            (colours, 1, MASK_PERIOD, MASK_PERIOD), np.float32
        )
        rows, columns = (
            (cut.start + np.arange(size)) % MASK_PERIOD
            for cut, size in zip(window.region[1:], (height, width), strict=True)
        )
        return torch.from_numpy(table.take(rows, 2).take(columns, 3)).to(self.device)

    def _sharpen(self, window: Window, mean: Tensor, noise: Tensor) -> Tensor:
        """S-Net's σ², with its scatter averaged away and the detail of the denoised picture put in.

        The map follows the noise's energy within 7 × 7 pixels, which scatters by 7% and blurs spots.
        Its ratio to the channel's noise line is smooth, so that ratio is what gets averaged.
        """
        lines = zip(self.channel.lines, window.intensity(mean), strict=True)
        expected = np.stack([line.at(plane) for line, plane in lines]) / window.cleaned.unit**2
        shape = window.pad(expected) + 0.01 * window.planes.floor**2
        valid = window.planes.valid
        blurred = local_mean(shape, valid, 2).clamp_min(1e-30)
        return shape * local_mean(noise / blurred, valid, 8)

    def _to_images(self, window: Window, mean: Tensor, spread: Tensor, error: Tensor, noise: Tensor) -> np.ndarray:
        clipped = saturated(self.channel, window)
        if clipped.any():
            # The truth may lie any distance above the ceiling, the more so deep in a clipped area.
            height = (window.planes.values * clipped).amax((2, 3), keepdim=True) - mean.amin((2, 3), keepdim=True)
            error = error + clipped * (noise + (0.25 * height * box(clipped)) ** 2)
        uncertainty = np.sqrt(window.variance(error) + window.cleaned.stripes_left)
        return np.stack(
            [window.intensity(mean), uncertainty, window.variance(spread), window.variance(noise)], dtype=np.float32
        )


def _length(cut: slice) -> int:
    return int(cut.stop - cut.start)


def _halve(cut: slice) -> tuple[slice, slice]:
    middle = cut.start + _length(cut) // 64 * 32
    return slice(cut.start, middle), slice(middle, cut.stop)
