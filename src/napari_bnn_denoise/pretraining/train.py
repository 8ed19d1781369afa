"""The pretraining loop. It runs in rounds, each seeded on its own, so a resumed run ends the same."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..model.devices import fast_precision
from ..model.model import SHIPPED, ErrorCalibration, Model
from ..model.networks import VDN
from ..model.replay import Replayed
from .calibrate import calibrate_camera, calibrate_grey
from .dice import Dice
from .elbo import camera_loss, grey_loss
from .examples import draw_colour_examples, draw_examples, draw_hindrances
from .optimiser import Optimiser
from .scenes import Studio

log = logging.getLogger(__name__)


class _Course(NamedTuple):
    limits: dict[str, float]  # the networks that learn, and the most that the norm of each one's gradient may be
    draw: Callable[[Studio, int, int], Any]
    hinder: Callable[[Dice, Any], tuple[Tensor, ...]]  # draws the arguments of the loss that follow the batch
    loss: Callable[..., tuple[Tensor, Tensor]]
    calibrate: Callable[[Model, int, torch.device], ErrorCalibration]


COURSES = {
    "grey": _Course({"s_net": 30, "d_net": 100}, draw_examples, draw_hindrances, grey_loss, calibrate_grey),
    "d-net": _Course({"d_net": 100}, draw_examples, draw_hindrances, grey_loss, calibrate_grey),
    "camera": _Course({"camera_net": 100}, draw_colour_examples, lambda *_: (), camera_loss, calibrate_camera),
}


@dataclass(frozen=True)
class Recipe:
    course: str = "grey"  # one of COURSES; the networks that it does not teach stay as they are
    rounds: int = 88
    minutes: float = 0.0  # if set and the rounds would take longer, the schedule follows the clock instead
    steps: int = 400  # in each round
    batch: int = 16
    group: int = 1  # batches that are drawn at once, alike in kind; a GPU draws several in the time of one
    side: int = 64
    reuse: int = 4  # times that an example is seen, with new flips and masks; drawing is dear on a CPU
    wide_share: float = 0.15  # the last rounds use crops twice as wide, in which borders matter less
    rate: float = 1e-3
    widths: tuple[int, int, int] = (48, 64, 96)  # D-Net's, if it starts from random weights
    seed: int = 0
    start: str = ""  # a weights file to go on from, instead of random weights


def _fresh(recipe: Recipe) -> VDN:
    """What the course does not teach comes from the start, or else from the shipped weights."""
    vdn = Model.load(recipe.start or SHIPPED).vdn
    if not recipe.start:
        with torch.random.fork_rng([]):
            torch.manual_seed(recipe.seed)
            untaught = VDN(recipe.widths)
        for name in COURSES[recipe.course].limits:
            nn.init.zeros_(untaught.get_parameter(f"{name}.head.weight"))
            vdn.set_submodule(name, untaught.get_submodule(name))
    return vdn


def _draw_round(course: _Course, dice: Dice, count: int, side: int, group: int) -> Any:
    studio = Studio(dice)
    groups = [course.draw(studio, group, side) for _ in range(-(-count // group))]
    return groups[0]._make(map(torch.cat, zip(*groups, strict=True)))


def _pick(examples: Any, index: Tensor, dice: Dice) -> Any:
    """A batch, flipped at random."""
    flips = [axis for axis in (2, 3) if dice.toss(0.5)]
    return examples._make(item[index].flip(flips) if item.ndim == 4 else item[index] for item in examples)


def _stepper(vdn: VDN, course: _Course, optimiser: Optimiser, device: torch.device) -> Replayed:
    """From a rate and the loss's arguments to one step, and the figures to watch."""
    loss_of = torch.compile(course.loss, dynamic=False, disable=device.type != "cuda")

    def step(rate: Tensor, *arguments: Any) -> tuple[Tensor]:
        vdn.zero_grad()
        with fast_precision(device):
            loss, figures = loss_of(vdn, *arguments)
        loss.backward()
        for name, limit in course.limits.items():
            weights = list(vdn.get_submodule(name).parameters())
            nn.utils.clip_grad_norm_(weights, limit, foreach=True)
            for weight in weights:  # one example in millions must not end the run
                weight.grad.nan_to_num_(0, 0, 0)  # type: ignore[union-attr]
        optimiser.step(rate)
        return (figures,)

    return Replayed(step, device)


def pretrain(recipe: Recipe, checkpoint: Path, device: torch.device) -> VDN:
    """Train from the checkpoint if it exists, and rewrite it after each round."""
    vdn = _fresh(recipe).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    course = COURSES[recipe.course]
    optimiser = Optimiser(nn.ModuleList(map(vdn.get_submodule, course.limits)).requires_grad_())
    done, spent = 0, 0.0
    if checkpoint.exists():
        state = torch.load(checkpoint, device)
        if state["recipe"] != asdict(recipe):
            raise ValueError(f"{checkpoint} was made with {state['recipe']}. Use those settings or another file.")
        vdn.load_state_dict(state["weights"])
        optimiser.load_state_dict(state["optimiser"])
        done, spent = state["rounds"], state["seconds"]
    take_step, began = _stepper(vdn, course, optimiser, device), time.perf_counter() - spent

    def progress(steps: int) -> float:
        by_clock = recipe.minutes and (time.perf_counter() - began) / (60 * recipe.minutes)
        return max(steps / (recipe.rounds * recipe.steps), by_clock)

    while (share := progress(done * recipe.steps)) < 1:
        dice = Dice(recipe.seed * 1_000_003 + done, device)
        wide = share >= 1 - recipe.wide_share
        side, size = (2 * recipe.side, max(recipe.batch // 3, 1)) if wide else (recipe.side, recipe.batch)
        examples = _draw_round(course, dice, -(-recipe.steps * size // recipe.reuse), side, recipe.group * size)
        order = torch.cat([dice.uniform(0, 1, len(examples.values)).argsort() for _ in range(recipe.reuse + 1)])
        watched: list[Tensor] = []
        for step in range(recipe.steps):
            batch, taken = _pick(examples, order[step * size : (step + 1) * size], dice), done * recipe.steps + step
            rate = recipe.rate * min((taken + 1) / 100, 1, max(1 - progress(taken), 0) / 0.8)
            watched += take_step(torch.full((), rate, device=device), batch, *course.hinder(dice, batch))
        done, figures = done + 1, torch.stack(watched).nanmean(0)
        if not figures.isfinite().all():
            raise FloatingPointError(f"Round {done} diverged. Start again with a lower rate.")

        spent = time.perf_counter() - began
        state = {"recipe": asdict(recipe), "rounds": done, "seconds": spent, "weights": vdn.state_dict()}
        torch.save(state | {"optimiser": optimiser.state_dict()}, partial := checkpoint.with_suffix(".part"))
        partial.replace(checkpoint)
        log.info(
            "round %d: error %.2f dB of σ², noise %.3f, error variance %.3f, kind of noise %.4f (%.0f s so far)",
            done,
            *figures.tolist(),
            spent,
        )
    return vdn
