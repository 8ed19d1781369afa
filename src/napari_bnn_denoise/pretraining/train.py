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
from .calibrate import calibrate_camera, calibrate_grey
from .dice import Dice
from .elbo import camera_loss, grey_loss
from .examples import draw_colour_examples, draw_examples
from .scenes import Studio

log = logging.getLogger(__name__)


class _Course(NamedTuple):
    limits: dict[str, float]  # the networks that learn, and the most that the norm of each one's gradient may be
    draw: Callable[[Studio, int, int], Any]
    loss: Callable[[VDN, Any, Dice], tuple[Tensor, Tensor]]
    calibrate: Callable[[Model, int, torch.device], ErrorCalibration]


COURSES = {
    "grey": _Course({"s_net": 30, "d_net": 100}, draw_examples, grey_loss, calibrate_grey),
    "camera": _Course({"camera_net": 100}, draw_colour_examples, camera_loss, calibrate_camera),
}


@dataclass(frozen=True)
class Recipe:
    course: str = "grey"  # or "camera"; the other course's networks stay as they are
    rounds: int = 88
    steps: int = 400  # in each round
    batch: int = 16
    side: int = 64
    reuse: int = 4  # times that an example is seen, with new flips and masks; drawing is dear on a CPU
    wide_share: float = 0.15  # the last rounds use crops twice as wide, in which borders matter less
    rate: float = 1e-3
    widths: tuple[int, int, int] = (48, 64, 96)  # D-Net's, if it starts from random weights
    seed: int = 0
    start: str = ""  # a weights file to go on from, instead of random weights


class _Optimiser:
    """Muon for the hidden convolutions, and Adam for the rest."""

    def __init__(self, networks: nn.Module) -> None:
        named = dict(networks.named_parameters())
        hidden = {
            name for name, weight in named.items() if weight.ndim == 4 and len(weight) >= 32 and "head" not in name
        }
        self.kernels = [weight for name, weight in named.items() if name in hidden]
        self.matrices = [self._matrix(kernel.detach()) for kernel in self.kernels]
        rest = [weight for name, weight in named.items() if name not in hidden]
        self.parts = [
            torch.optim.Muon(self.matrices, weight_decay=0.03, adjust_lr_fn="match_rms_adamw"),
            torch.optim.Adam(rest, betas=(0.9, 0.99), fused=True),
        ]

    @staticmethod
    def _matrix(kernel: Tensor) -> Tensor:
        return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)

    def step(self, rate: float) -> None:
        for kernel, matrix in zip(self.kernels, self.matrices, strict=True):
            assert kernel.grad is not None
            matrix.grad = self._matrix(kernel.grad)
        for part, share in zip(self.parts, (1, 0.5), strict=True):
            part.param_groups[0]["lr"] = rate * share
            part.step()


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
    return vdn.requires_grad_()


def _draw_round(course: _Course, dice: Dice, count: int, side: int, group: int) -> Any:
    studio = Studio(dice)
    groups = [course.draw(studio, group, side) for _ in range(-(-count // group))]
    return groups[0]._make(map(torch.cat, zip(*groups, strict=True)))


def _pick(examples: Any, index: Tensor, dice: Dice) -> Any:
    """A batch, flipped at random."""
    flips = [axis for axis in (2, 3) if dice.toss(0.5)]
    return examples._make(item[index].flip(flips) if item.ndim == 4 else item[index] for item in examples)


def pretrain(recipe: Recipe, checkpoint: Path, device: torch.device) -> VDN:
    """Train from the checkpoint if it exists, and rewrite it after each round."""
    vdn = _fresh(recipe).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    course = COURSES[recipe.course]
    networks = nn.ModuleDict({name: vdn.get_submodule(name) for name in course.limits})
    optimiser, done = _Optimiser(networks), 0
    if checkpoint.exists():
        state = torch.load(checkpoint, device)
        if state["recipe"] != asdict(recipe):
            raise ValueError(f"{checkpoint} was made with {state['recipe']}. Use those settings or another file.")
        vdn.load_state_dict(state["weights"])
        for part, saved in zip(optimiser.parts, state["optimiser"], strict=True):
            part.load_state_dict(saved)
        done = state["rounds"]

    for number in range(done, recipe.rounds):
        began = time.perf_counter()
        dice = Dice(recipe.seed * 1_000_003 + number, device)
        wide = number >= recipe.rounds * (1 - recipe.wide_share)
        side, size = (2 * recipe.side, max(recipe.batch // 3, 1)) if wide else (recipe.side, recipe.batch)
        examples = _draw_round(course, dice, -(-recipe.steps * size // recipe.reuse), side, size)
        order = torch.cat([dice.uniform(0, 1, len(examples.values)).argsort() for _ in range(recipe.reuse + 1)])
        watched = torch.zeros(4, device=device)
        for step in range(recipe.steps):
            batch = _pick(examples, order[step * size : (step + 1) * size], dice)
            with fast_precision(device):
                loss, figures = course.loss(vdn, batch, dice)
            vdn.zero_grad()
            loss.backward()
            for name, limit in course.limits.items():
                nn.utils.clip_grad_norm_(networks[name].parameters(), limit, foreach=True)
            taken = number * recipe.steps + step + 1
            left = 1 - (taken - 1) / (recipe.rounds * recipe.steps)
            optimiser.step(recipe.rate * min(taken / 100, 1, left / 0.8))
            watched += figures / recipe.steps
        if not watched.isfinite().all():
            raise FloatingPointError(f"Round {number + 1} diverged. Start again with a lower rate.")

        state = {"recipe": asdict(recipe), "rounds": number + 1, "weights": vdn.state_dict()}
        torch.save(
            state | {"optimiser": [part.state_dict() for part in optimiser.parts]},
            partial := checkpoint.with_suffix(".part"),
        )
        partial.replace(checkpoint)
        log.info(
            "round %d: error %.2f dB of σ², noise %.3f, error variance %.3f, kind of noise %.4f (%.0f s)",
            number + 1,
            *watched.tolist(),
            time.perf_counter() - began,
        )
    return vdn
