"""The presets, and the settings of one run. Importing this does not import torch."""

import numbers
from dataclasses import dataclass, replace

FEWEST_SAMPLES = 4  # the rotations


@dataclass(frozen=True)
class Preset:
    """How to learn and how to sample.

    The loss is Σ (prediction − hidden pixel)² / σ² + pull · Σ ((μ − prior)² + s²) − push · Σ log s,
    with s = softplus(ρ). So `pull` and `push` are the paper's λ₁ and λ₂ over σ², and the last two
    terms are a tempered KL divergence from the prior.
    """

    steps: int
    samples: int  # Monte Carlo passes
    keep: float = 0.65  # chance that a pixel is visible while learning
    anchor: float = 0.5  # the weight that ties visible pixels to the pretrained estimate
    rate: float = 3.5e-4
    bias_pace: float = 7  # times that rate for the biases, which are too few to learn the noise
    rho_rate: float = 5e-3  # ρ moves by about one rate a step, so a short schedule needs a faster one
    pull: float = 50
    push: float = 0.005
    spread: float = 1e-3  # s at the start
    crop: int = 96
    crops: int = 3  # in each step
    twins: bool = False  # whether similar patches may refine the estimate
    from_scratch: bool = False

    def passes(self, *, in_context: bool) -> int:
        """Planes that inform each other get half. The rest would add little but half again to a stack's time."""
        return min(self.samples, max(self.samples // 2, FEWEST_SAMPLES)) if in_context else self.samples


PRESETS = {
    "instant": Preset(steps=0, samples=2),
    "default": Preset(steps=70, samples=8),
    "best": Preset(
        steps=750, samples=32, keep=0.75, anchor=0.3, rate=3e-4, bias_pace=5,
        pull=10, spread=2e-3, twins=True,
    ),
    "paper": Preset(
        steps=100_000, samples=100, keep=0.7, rate=1e-4, bias_pace=1, rho_rate=1e-4,
        pull=0.01, push=0.05, crop=1024, crops=1, from_scratch=True,
    ),
}  # fmt: skip
ESTIMATORS = ("bayesian", "map", "mle")


@dataclass(frozen=True)
class Settings:
    """What a user chooses; `run` describes each."""

    preset: str = "default"
    steps: int | None = None
    seed: int = 0
    device: str = "auto"
    context: bool = True
    estimator: str = "bayesian"
    noise_level: float | None = None
    injected_noise: float = 0.0

    def __post_init__(self) -> None:
        for name, choices in (("preset", tuple(PRESETS)), ("estimator", ESTIMATORS)):
            if getattr(self, name) not in choices:
                raise ValueError(f"There is no {name} {getattr(self, name)!r}. Choose from {', '.join(choices)}.")
        for name in ("seed",) if self.steps is None else ("seed", "steps"):
            value = getattr(self, name)
            if not isinstance(value, numbers.Integral):
                raise TypeError(f"{name} must be a whole number, not {value!r}.")
            if not 0 <= int(value) < 2**63:
                raise ValueError(f"{name} must be at least 0 and below 2**63, not {value}.")
            object.__setattr__(self, name, int(value))
        object.__setattr__(self, "device", str(self.device))
        for name in ("noise_level", "injected_noise"):
            if value := getattr(self, name):
                if self.preset != "paper" or not 0 < value < float("inf"):
                    raise ValueError(f"{name} is a positive standard deviation, and only for the 'paper' preset.")
                object.__setattr__(self, name, float(value))

    @property
    def plan(self) -> Preset:
        plan = PRESETS[self.preset]
        if self.steps is not None:
            plan = replace(plan, steps=self.steps)
        if self.estimator != "bayesian":
            plan = replace(plan, push=0.0, pull=plan.pull if self.estimator == "map" else 0.0)
        return plan
