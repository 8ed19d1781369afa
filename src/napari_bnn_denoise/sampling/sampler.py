"""The estimate of one tile, and its error."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch

from ..errors import is_out_of_memory
from ..learning.lessons import paper_scale
from ..model.filters import box, keep_flux
from ..model.model import Model
from ..model.passes import ORIENTATIONS, d_net_pass
from ..model.posterior import Posterior
from ..model.twins import rebuild
from ..settings import Settings
from ..stacks.halving import halved_region
from ..stacks.stack import Region
from ..survey.channel import Channel
from ..survey.windows import BLOCK, Window, WindowReader
from .camera import denoise_camera
from .doubling import double_answer
from .draws import adapted_samples, fixed_samples, moments, paper_samples
from .edges import restore_edges
from .finishing import Answer, as_images, finish, keep_events, sharpen_noise_map
from .scales import blend_scales
from .unmixing import unmix

HALO = 64
SPARE = 0.3  # of the noise; where the error is larger, the estimate leans on each pixel and cannot spare one
SMALLEST_RETRY = 128


class Trust(NamedTuple):
    """Shares from 0 to 1."""

    learnt: float  # of what was learnt
    twins: float = 0.0  # of the estimate from similar patches


class Tile(NamedTuple):
    images: np.ndarray  # (denoised, uncertainty, mc_variance, noise_variance), each (colours, rows, columns)
    counts: dict[str, int]  # of invalid, padding, hot and clipped pixels


class Sampler:
    """Estimates any region of one channel. The answer does not depend on which came before."""

    def __init__(self, model: Model, channel: Channel, trust: Trust, settings: Settings, reader: WindowReader) -> None:
        self.model, self.channel, self.trust, self.settings = model, channel, trust, settings
        self._reader = reader
        self._correlation = torch.from_numpy(channel.component_noise.correlation).to(reader.device)
        self._posterior = model.posterior.trusted(trust.learnt) if model.posterior and trust.learnt > 0 else None
        self._halved = channel.halved and Sampler(
            model, channel.halved, trust, settings, channel.halved.reader(reader.device)
        )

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
        wider = [slice(max(cut.start - HALO, 0) // BLOCK * BLOCK, min(cut.stop + HALO, size)) for cut, size in cuts]
        window = self._reader.read(Region(region.place, *wider))
        if self._halved:
            halved = self._halved.estimate(halved_region(window.region), samples).images
            answer = double_answer(window, self.channel.stack.read(window.region), halved)
        elif self._posterior and self._posterior.from_paper:
            answer = self._as_published(self._posterior, window, samples)
        elif self.channel.camera:
            answer = finish(
                window, self.channel, denoise_camera(self.model, self.channel, window, samples, self.trust.twins)
            )
        else:
            answer = self._from_pretrained(window, samples)
        rows, columns = (
            slice(cut.start - whole.start, cut.stop - whole.start) for cut, whole in zip(region[1:], wider, strict=True)
        )
        counts = {name: int(flag[:, rows, columns].sum()) for name, flag in window.cleaned.flags.items()}
        return Tile(as_images(window, self.channel, answer)[..., rows, columns], counts)

    def _from_pretrained(self, window: Window, samples: int) -> Answer:
        vdn = self.model.vdn
        evidence, noise, _ = self.channel.component_noise.read(vdn, window)
        # A single pass, for a preview, takes the learnt weights' mean.
        d_net = self._posterior.network(self._posterior.mean) if self._posterior and samples == 1 else vdn.d_net
        first, error = d_net_pass(d_net, evidence, ORIENTATIONS[0])
        if self._posterior and samples > 1:
            spare, seed = box(error) < SPARE * noise, self.settings.seed
            drawn = adapted_samples(self._posterior, window, noise, self._correlation, spare, samples, seed)
        else:
            drawn = fixed_samples(d_net, evidence, first, samples)
        mean, mc_variance = moments(drawn, first)
        if self._posterior and samples > 1:
            mean = keep_flux(mean, first, noise, window.components.valid)
            if self.channel.relations.axes:
                mean = keep_events(window.components, mean, first)
        mean = blend_scales(vdn, self.channel, window, mean, noise, samples)
        if self.trust.twins:
            rebuilt = rebuild(window.components, self.channel.component_noise.members, mean, noise)
            # Where the estimate leans on each pixel, the exam's hidden ones say little.
            mean = mean.lerp(rebuilt, self.trust.twins * (1 - box(error) / noise.clamp_min(1e-30)).clamp_min(0))
        mean = restore_edges(window, mean, error, noise, self.channel.component_noise.correlation)
        weights = self.model.calibration
        answer = Answer(mean, weights.learnt * error + weights.spread * box(mc_variance), mc_variance, noise)
        if self.channel.relations.mixing:
            answer = unmix(self.model, self.channel, window, answer)
        return finish(window, self.channel, answer)

    def _as_published(self, posterior: Posterior, window: Window, samples: int) -> Answer:
        """If VDN gives the posterior mean, any other estimate errs by its distance from that, too."""
        evidence, noise, _ = self.channel.noise.read(self.model.vdn, window)
        pretrained, error = d_net_pass(self.model.vdn.d_net, evidence, ORIENTATIONS[0])
        scale, injected = paper_scale(self.channel, window), self.model.injected_noise
        mean, mc_variance = moments(
            paper_samples(posterior, window, scale, injected, samples, self.settings.seed), pretrained
        )
        noise, distance = sharpen_noise_map(window, self.channel.lines, pretrained, noise), (mean - pretrained) ** 2
        return Answer(mean, torch.minimum(error, noise) + (distance + box(distance)) / 2, mc_variance, noise)


def _length(cut: slice) -> int:
    return int(cut.stop - cut.start)


def _halve(cut: slice) -> tuple[slice, slice]:
    middle = cut.start + _length(cut) // 64 * 32
    return slice(cut.start, middle), slice(middle, cut.stop)
