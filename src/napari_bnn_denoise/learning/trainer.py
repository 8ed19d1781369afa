"""The single-image Bayesian trainer: predict hidden pixels with randomly drawn weights."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from ..model.masks import Hole, hide
from ..model.networks import VDN, Planes
from ..model.passes import ORIENTATIONS
from ..model.posterior import Posterior, flatten
from ..model.replay import Replayed
from ..settings import Preset, Settings
from .crops import tour
from .lessons import Lesson
from .losses import AdaptingTask, PaperTask, adapting_loss, paper_loss

WARM_UP = 12
MIRRORS = [orientation for orientation in ORIENTATIONS if not orientation.transposed]


def penalty_gradients(posterior: Posterior, spread: Tensor, plan: Preset) -> tuple[Tensor, Tensor]:
    """Derivatives of the KL term, pull · Σ ((μ − prior)² + s²) − push · Σ log s, by μ and by s."""
    return 2 * plan.pull * (posterior.mean - posterior.prior_mean), 2 * plan.pull * spread - plan.push / spread


@torch.enable_grad()
def _gradient(
    data_term: Callable[..., tuple[Tensor, Tensor]], network: nn.Module, pixels: float, task: Any
) -> tuple[Tensor, Tensor]:
    """The data term's gradient for so many pixels, as one vector, and its miss."""
    loss, miss = data_term(network, task)
    names, weights = zip(*network.named_parameters(), strict=True)
    gradients = torch.autograd.grad(loss * pixels, weights)
    return flatten(dict(zip(names, gradients, strict=True))).nan_to_num_(0, 0, 0), miss


class _Adam:
    """Adam on one vector. The class in torch.optim would spend over a second importing torch's compiler."""

    def __init__(self, vector: Tensor, decay: float, pace: Tensor) -> None:
        """`pace` multiplies the rate, for all elements or for each."""
        self.vector, self.decay, self.pace, self.move = vector, decay, pace, torch.empty_like(vector)
        self.moments = torch.zeros_like(vector), torch.zeros_like(vector)
        self.steps = vector.new_zeros(())

    def __call__(self, gradient: Tensor, rate: float) -> None:
        first, second = self.moments
        adam(
            [self.move.zero_()], [gradient], [first], [second], [], [self.steps], fused=True,
            amsgrad=False, beta1=0.9, beta2=self.decay, lr=rate, weight_decay=0.0, eps=1e-8, maximize=False,
        )  # fmt: skip
        self.vector.addcmul_(self.move, self.pace)


def _paces(posterior: Posterior, plan: Preset) -> Tensor:
    weights = posterior.unflatten(posterior.mean).items()
    return flatten({name: torch.full_like(item, 1 if item.ndim == 4 else plan.bias_pace) for name, item in weights})


class Trainer:
    """Changes `posterior` in place, one step at a time, without waiting for the device."""

    def __init__(self, vdn: VDN, posterior: Posterior, lessons: list[Lesson], settings: Settings, seed: int) -> None:
        self.posterior, self.lessons, self.settings = posterior, lessons, settings
        self.plan, self.steps = settings.plan, 0
        self.bayesian = settings.estimator == "bayesian"
        self.host = random.Random(seed)
        self.generator = torch.Generator(posterior.mean.device).manual_seed(seed)
        self.theta, self.noise = posterior.mean.clone(), torch.zeros_like(posterior.mean)
        decay = 0.999 if self.plan.from_scratch else 0.99
        self.move_mean = _Adam(posterior.mean, decay, _paces(posterior, self.plan))
        self.move_rho = _Adam(posterior.rho, decay, posterior.rho.new_ones(()))
        self.tours = {
            (lesson, colour): tour(lesson.targets.shape[2:], self.plan.crop, self.host.randrange(2**20))
            for lesson in lessons
            for colour in range(len(lesson.turns))
        }
        self.targets = [
            lesson.targets if self.plan.from_scratch else lesson.targets * (1 - lesson.held_out[1])
            for lesson in lessons
        ]
        sizes = [float(targets.sum()) + 1e-3 for targets in self.targets]
        self.shares = [size * lesson.promise for size, lesson in zip(sizes, lessons, strict=True)]
        loss = partial(paper_loss, self.plan) if self.plan.from_scratch else partial(adapting_loss, vdn, self.plan)
        self.gradient = Replayed(partial(_gradient, loss, posterior.network(self.theta), sum(sizes)), self.theta.device)

    def step(self) -> Tensor:
        """Returns the mean squared miss on hidden pixels over the noise's variance; about 1 at best."""
        posterior, plan = self.posterior, self.plan
        spread = posterior.spread
        if self.bayesian:  # a draw and its opposite cost half as much as two, and steady the gradient
            self.noise = (
                -self.noise if self.steps % 2 and not plan.from_scratch else posterior.draw_noise(self.generator)
            )
        noise = self.noise
        torch.addcmul(posterior.mean, spread, noise, out=self.theta)

        (number,) = self.host.choices(range(len(self.lessons)), self.shares)
        set_task = self._paper_task if plan.from_scratch else self._adapting_task
        by_theta, miss = self.gradient(set_task(self.lessons[number], self.targets[number]))

        by_mean, by_spread = penalty_gradients(posterior, spread, plan)
        self.steps += 1
        share = (
            1.0
            if plan.from_scratch
            else min(self.steps / WARM_UP, 1, (plan.steps + 1 - self.steps) / (0.7 * plan.steps))
        )
        self.move_mean(by_mean.add_(by_theta), plan.rate * share)
        if self.bayesian:
            self.move_rho(by_spread.addcmul_(by_theta, noise).mul_(posterior.rho.sigmoid()), plan.rho_rate)
        return miss

    def _adapting_task(self, lesson: Lesson, targets: Tensor) -> AdaptingTask:
        planes, correlation, maps = self._crop(lesson, targets, lesson.estimate, lesson.noise_share)
        targets, pretrained, share = maps
        centres, hidden = self._hide(planes, lesson.hole)
        return AdaptingTask(
            planes.without(hidden), centres * targets, correlation, lesson.faint_correlation,
            pretrained, share, lesson.noise_variance, self.host.choice(ORIENTATIONS),
        )  # fmt: skip

    def _paper_task(self, lesson: Lesson, targets: Tensor) -> PaperTask:
        planes, _, (targets,) = self._crop(lesson, targets)
        mirror = self.host.choice(MIRRORS).apply  # shown one way only, the network learns the noise by heart
        planes, targets = planes._replace(values=mirror(planes.values), valid=mirror(planes.valid)), mirror(targets)
        _, hidden = self._hide(planes, Hole())
        seen = planes.without(hidden)
        if injected := self.settings.injected_noise / lesson.unit:
            seen = seen._replace(
                values=seen.values + torch.empty_like(seen.values).normal_(0, injected, generator=self.generator)
            )
        given = self.settings.noise_level
        variance = (given / lesson.unit) ** 2 if given else lesson.noise_variance
        return PaperTask(seen, planes.values, hidden, targets, lesson.black, lesson.white, variance)

    def _hide(self, planes: Planes, hole: Hole) -> tuple[Tensor, Tensor]:
        return hide(torch.empty_like(planes.values).uniform_(generator=self.generator), self.plan.keep, hole)

    def _crop(self, lesson: Lesson, *maps: Tensor) -> tuple[Planes, Tensor, list[Tensor]]:
        """A batch of crops of the planes and of `maps`."""
        planes, count = lesson.planes, len(lesson.turns)

        # The paper's network takes all colours at once.
        colours = (
            [slice(0, count)]
            if self.plan.from_scratch
            else [slice(one, one + 1) for one in self.host.choices(range(count), lesson.turns, k=self.plan.crops)]
        )
        places = [(colour, slice(None), *next(self.tours[lesson, colour.start])) for colour in colours]
        values, valid, context, *rest = (torch.cat([item[place] for place in places]) for item in (*planes[:3], *maps))
        counts, floor, correlation = (
            torch.cat([item[colour] for colour in colours])
            for item in (planes.counts, planes.floor, lesson.correlation)
        )
        return Planes(values, valid, context, counts, floor), correlation, rest
