"""Monte Carlo samples of one window's estimate, over weights, masks and orientations."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from ..model.networks import Evidence, gather
from ..model.passes import ORIENTATIONS, d_net_pass, paper_pass
from ..model.posterior import Posterior
from ..settings import PRESETS
from ..survey.windows import Window

MASK_PERIOD = 509  # a prime, so that masks never fall in step with the networks' grids
HIDDEN_SHARE = 0.01  # in each pass of an adapted network; 5% already costs 0.03 dB

Samples = Iterator[tuple[Tensor, Tensor | float]]  # each with the pixels at which it counts


def fixed_samples(d_net: nn.Module, evidence: Evidence, first: Tensor, count: int) -> Samples:
    yield first, 1
    for orientation in ORIENTATIONS[1:count]:
        yield d_net_pass(d_net, evidence, orientation)[0], 1


def adapted_samples(
    posterior: Posterior, window: Window, noise: Tensor, correlation: Tensor, spare: Tensor, count: int, seed: int
) -> Samples:
    """The masks hide only `spare` pixels, and take turns, so that none is hidden twice."""
    generator = torch.Generator(noise.device).manual_seed(seed)
    theta, spread, turns = torch.empty_like(posterior.mean), posterior.spread, _uniform(window, seed, 0)
    network = posterior.network(theta)
    for number in range(count):
        # Draws come in opposite pairs, which cancel in the mean but not in the variance.
        theta.copy_(
            2 * posterior.mean - theta if number % 2 else posterior.mean + spread * posterior.draw_noise(generator)
        )
        hidden = ((turns + number / count) % 1 < HIDDEN_SHARE).float() * spare
        masked = gather(window.components.without(hidden), noise, correlation)
        yield d_net_pass(network, masked, ORIENTATIONS[number % len(ORIENTATIONS)])[0], 1 - hidden


def paper_samples(
    posterior: Posterior, window: Window, scale: tuple[Tensor, Tensor], injected: float, count: int, seed: int
) -> Samples:
    """Equation 21. `injected` is the real-noise variant's σ̂, as a share of the scale from black to white."""
    generator, (black, white) = torch.Generator(posterior.mean.device).manual_seed(seed), scale
    theta, spread = torch.empty_like(posterior.mean), posterior.spread
    network = posterior.network(theta)
    for number in range(count):
        torch.addcmul(posterior.mean, spread, posterior.draw_noise(generator), out=theta)
        planes = window.planes.without((_uniform(window, seed, 2 * number) >= PRESETS["paper"].keep).float())
        if injected:
            normal = 2**0.5 * (2 * _uniform(window, seed, 2 * number + 1) - 1).clamp_min(-0.999999).erfinv()
            planes = planes._replace(values=planes.values + injected * (white - black) * normal)
        yield paper_pass(network, planes, black, white), 1


def moments(samples: Samples, near: Tensor) -> tuple[Tensor, Tensor]:
    """Weighted mean and variance, summed relative to something `near` so that float32 is enough."""
    total, squares, count = (torch.zeros_like(near) for _ in range(3))
    for sample, weight in samples:
        offset = sample - near
        total += weight * offset
        squares += weight * offset**2
        count += weight
    shift = total / count
    return near + shift, (squares / count - shift**2).clamp_min(0)


def _uniform(window: Window, seed: int, stream: int) -> Tensor:
    """Random numbers that depend on the seed and on the position in the plane, so that tiles agree."""
    colours, _, *shape = window.planes.values.shape
    table = np.random.default_rng([seed, stream]).random((colours, 1, MASK_PERIOD, MASK_PERIOD), np.float32)
    cuts = zip(window.region[1:], shape, strict=True)
    rows, columns = ((cut.start + np.arange(size)) % MASK_PERIOD for cut, size in cuts)
    return torch.from_numpy(table.take(rows, 2).take(columns, 3)).to(window.planes.values.device)
