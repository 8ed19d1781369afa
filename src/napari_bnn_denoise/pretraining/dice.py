"""Random numbers from a private generator, in the shapes that drawing needs."""

import math
import random

import torch
from torch import Tensor


class Dice:
    """Tensors come from the device. Scalars come from the host, so a GPU never waits for one."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.device = device
        self.host = random.Random(seed)
        self.generator = torch.Generator(device).manual_seed(seed)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(shape, generator=self.generator, device=self.device)

    def log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self.uniform(math.log(low), math.log(high), *shape).exp()

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def chance(self, probability: float, *shape: int) -> Tensor:
        return (self.uniform(0, 1, *shape) < probability).float()

    def integers(self, limit: int, *shape: int) -> Tensor:
        return torch.randint(limit, shape, generator=self.generator, device=self.device)

    def poisson(self, rate: Tensor) -> Tensor:
        return torch.poisson(rate, self.generator)

    def size(self, low: float, high: float) -> float:
        """One log-uniform number."""
        return math.exp(self.host.uniform(math.log(low), math.log(high)))

    def toss(self, probability: float) -> bool:
        return self.host.random() < probability
