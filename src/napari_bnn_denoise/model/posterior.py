"""Independent Gaussians over a network's weights: θ = μ + softplus(ρ)·ε."""

import copy
import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .networks import DNet
from .paper_network import PaperNet

Weights = dict[str, Tensor]
CERTAIN = -30.0  # a ρ that leaves no spread


def flatten(weights: Weights) -> Tensor:
    """All weights in one vector, so that a step samples and updates them in a few calls."""
    return torch.cat([(item.movedim(1, -1) if item.ndim == 4 else item).flatten() for item in weights.values()])


@dataclass(frozen=True, eq=False)
class Posterior:
    layout: nn.Module  # the network on the meta device: shapes without values
    mean: Tensor
    rho: Tensor
    prior_mean: Tensor

    @classmethod
    def around(cls, d_net: DNet, spread: float) -> "Posterior":
        """Start at pretrained weights, which are also the prior's mean."""
        with torch.device("meta"):
            layout = DNet(d_net.widths)
        mean = flatten(d_net.state_dict())
        return cls(layout, mean.clone(), torch.full_like(mean, math.log(math.expm1(spread))), mean)

    @classmethod
    def at_random(cls, colours: int, generator: torch.Generator) -> "Posterior":
        """The paper's start: He's normal means, ρ from U[−5, −4], and a prior at zero."""
        with torch.device("meta"):
            layout = PaperNet(colours)
        weights = {
            name: torch.zeros(item.shape, dtype=torch.float32, device=generator.device)
            for name, item in layout.state_dict().items()
        }
        for weight in weights.values():
            if weight.ndim == 4:
                nn.init.kaiming_normal_(weight, 0.01, generator=generator)
        mean = flatten(weights)
        return cls(layout, mean, torch.empty_like(mean).uniform_(-5, -4, generator=generator), torch.zeros_like(mean))

    @property
    def from_paper(self) -> bool:
        return isinstance(self.layout, PaperNet)

    @property
    def spread(self) -> Tensor:
        return F.softplus(self.rho)

    def draw_noise(self, generator: torch.Generator) -> Tensor:
        return torch.empty_like(self.mean).normal_(generator=generator)

    def unflatten(self, vector: Tensor) -> Weights:
        """Views of a vector as the network's weights, in channels-last memory."""
        shapes = {name: item.shape for name, item in self.layout.named_parameters()}
        pieces = vector.split([shape.numel() for shape in shapes.values()])
        return {
            name: piece.view(shape[0], *shape[2:], shape[1]).movedim(-1, 1) if len(shape) == 4 else piece.view(shape)
            for (name, shape), piece in zip(shapes.items(), pieces, strict=True)
        }

    def network(self, vector: Tensor) -> nn.Module:
        """A network of its own whose weights are views of `vector`, and change with it."""
        network = copy.deepcopy(self.layout)
        network.load_state_dict(self.unflatten(vector), assign=True)
        return network

    def trusted(self, share: float) -> "Posterior":
        """Only a share of the way from the prior's mean, in the weights and in their spread."""
        mean = torch.lerp(self.prior_mean, self.mean, share)
        return replace(self, mean=mean, rho=(share * self.spread).expm1().log())

    def copy_to(self, device: torch.device) -> "Posterior":
        mean, rho, prior_mean = (item.to(device, copy=True) for item in (self.mean, self.rho, self.prior_mean))
        return replace(self, mean=mean, rho=rho, prior_mean=prior_mean)
