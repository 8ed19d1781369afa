"""Muon (Jordan et al. 2024) for the hidden convolutions, and Adam for the rest.

The Muon of torch.optim cannot be part of a CUDA graph whose rate changes, and takes its matrices one by one.
"""

from collections import defaultdict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MOMENTUM = 0.95
DECAY = 0.03
LIKE_ADAM = 0.2  # the root mean square of a step, over the rate
QUINTIC = (3.4445, -4.7750, 2.0315)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Newton-Schulz steps, which take all but the smallest singular values to about 1."""
    first, third, fifth = QUINTIC
    matrices = F.normalize(matrices, dim=(1, 2))
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=third, alpha=fifth), matrices, beta=first)
    return matrices


class Optimiser:
    def __init__(self, networks: nn.Module) -> None:
        alike: dict[int, list[Tensor]] = defaultdict(list)
        rest: list[Tensor] = []
        for name, weight in networks.named_parameters():
            hidden = weight.ndim == 4 and len(weight) >= 32 and "head" not in name
            (alike[len(weight)] if hidden else rest).append(weight)
        self.groups = list(alike.values())  # with equally many rows
        self.momenta = [_stacked(group).detach().zero_() for group in self.groups]
        self.rate = rest[0].new_zeros(())
        self.adam = torch.optim.Adam(rest, self.rate, betas=(0.9, 0.99), fused=True, capturable=self.rate.is_cuda)

    @torch.no_grad()
    def step(self, rate: Tensor) -> None:
        for group, momentum in zip(self.groups, self.momenta, strict=True):
            gradients = _stacked([kernel.grad for kernel in group])
            steps = orthogonalised(gradients.lerp(momentum.lerp_(gradients, 1 - MOMENTUM), MOMENTUM)) * rate
            torch._foreach_mul_(group, 1 - DECAY * rate)
            for matrix, step in zip(map(_matrix, group), steps, strict=True):
                matrix.sub_(step[:, : matrix.shape[1]], alpha=LIKE_ADAM * max(matrix.shape) ** 0.5)
        self.adam.param_groups[0]["lr"] = torch.mul(rate, 0.5, out=self.rate)
        self.adam.step()

    def state_dict(self) -> dict[str, Any]:
        return {"momenta": self.momenta, "adam": self.adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.momenta = state["momenta"]
        self.adam.load_state_dict(state["adam"])


def _matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)


def _stacked(kernels: list[Any]) -> Tensor:
    """Columns of zeros change nothing in the other columns' steps."""
    return nn.utils.rnn.pad_sequence([_matrix(kernel).T for kernel in kernels], batch_first=True).mT
