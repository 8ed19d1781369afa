"""Monte Carlo over weights, masks and orientations: the estimate of one tile, and its error."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..errors import is_out_of_memory
from ..learning.lessons import paper_scale
from ..model.filters import box
from ..model.model import Model
from ..model.networks import Evidence, gather
from ..model.passes import ORIENTATIONS, d_net_pass, examine, paper_pass
from ..settings import PRESETS, Settings
from ..stacks.stack import Region
from ..survey.channel import Channel
from ..survey.windows import BLOCK, Window, WindowReader
from .finishing import defer_to_raw, doubt_saturation, hint_at_faint_spots, restore_brightness, sharpen_noise_map

HALO = 64
MASK_PERIOD = 509  # a prime, so that masks never fall in step with the networks' grids
HIDDEN_SHARE = 0.01  # in each pass of an adapted network; 5% already costs 0.03 dB
SPARE = 0.3  # of the noise; where the error is larger, the estimate leans on each pixel and cannot spare one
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
        except RuntimeError as error:
            place, rows, columns = region
            if not is_out_of_memory(error) or max(_length(rows), _length(columns)) <= SMALLEST_RETRY:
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
        pretrained, learnt_error = d_net_pass(self.model.vdn.d_net, evidence, ORIENTATIONS[0])
        mean, spread = _moments(
            self._draw(window, noise, evidence, pretrained, box(learnt_error) < SPARE * noise, samples), pretrained
        )
        noise = sharpen_noise_map(window, self.channel.lines, pretrained, noise)
        if self.posterior and self.posterior.from_paper:
            # If VDN gives the posterior mean, any other estimate errs by its distance from that, too.
            distance = (mean - pretrained) ** 2
            error = torch.minimum(learnt_error, noise) + (distance + box(distance)) / 2
        else:
            of_learnt, of_spread, _ = self.model.calibration
            mean, error = defer_to_raw(window.planes, mean, of_learnt * learnt_error + of_spread * box(spread), noise)
            mean, error = hint_at_faint_spots(window, self.channel, mean, error, noise)
            mean = restore_brightness(window.planes, mean, noise)
        clipped = window.pad(window.cleaned.clipped)
        error = doubt_saturation(window.planes, mean, error, noise, clipped)
        uncertainty = np.sqrt(window.variance(error) + window.cleaned.stripes_left)
        images = np.stack(
            [window.intensity(mean), uncertainty, window.variance(spread), window.variance(noise)], dtype=np.float32
        )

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
        images[1, cleaned.padding & cleaned.clipped] = 0.25 * np.ptp(self.channel.span)  # a window that is all white
        flags = {"invalid": invalid, "padding": cleaned.padding, "hot": cleaned.hot, "clipped": cleaned.clipped}
        return Tile(images[inner], {name: int(flag[inner].sum()) for name, flag in flags.items()})

    def _draw(
        self, window: Window, noise: Tensor, evidence: Evidence, pretrained: Tensor, spare: Tensor, samples: int
    ) -> Iterator[tuple[Tensor, Tensor | float]]:
        """Samples of the estimate, each with the pixels at which it counts. Masks hide only `spare` pixels."""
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
        spread, theta = posterior.spread * (1 if posterior.from_paper else self.trust), torch.empty_like(centre)
        network, turns = posterior.network(theta), self._uniform(window, 0)
        for number in range(samples):
            if posterior.from_paper:
                torch.addcmul(centre, spread, posterior.draw_noise(generator), out=theta)
                planes = window.planes.without((self._uniform(window, 2 * number) >= PRESETS["paper"].keep).float())
                black, white = paper_scale(self.channel, window)
                if share := self.model.injected_noise:
                    normal = 2**0.5 * (2 * self._uniform(window, 2 * number + 1) - 1).clamp_min(-0.999999).erfinv()
                    planes = planes._replace(values=planes.values + share * (white - black) * normal)
                yield paper_pass(network, planes, black, white), 1
                continue
            # Draws come in opposite pairs, which cancel in the mean but not in the variance.
            theta.copy_(2 * centre - theta if number % 2 else centre + spread * posterior.draw_noise(generator))
            # The masks take turns, so that no pixel is hidden twice.
            hidden = ((turns + number / samples) % 1 < HIDDEN_SHARE).float() * spare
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


def _moments(samples: Iterator[tuple[Tensor, Tensor | float]], near: Tensor) -> tuple[Tensor, Tensor]:
    """Weighted mean and variance, summed relative to something `near` so that float32 is enough."""
    total, squares, count = (torch.zeros_like(near) for _ in range(3))
    for sample, weight in samples:
        offset = sample - near
        total += weight * offset
        squares += weight * offset**2
        count += weight
    shift = total / count
    return near + shift, (squares / count - shift**2).clamp_min(0)


def _length(cut: slice) -> int:
    return int(cut.stop - cut.start)


def _halve(cut: slice) -> tuple[slice, slice]:
    middle = cut.start + _length(cut) // 64 * 32
    return slice(cut.start, middle), slice(middle, cut.stop)
