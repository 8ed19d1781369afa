"""Bernoulli masks, with holes shaped to the noise's correlation."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor


class Hole(NamedTuple):
    """How far a hidden pixel's hole reaches from it, in pixels."""

    rows: int = 0
    columns: int = 0

    @property
    def area(self) -> int:
        return (2 * self.rows + 1) * (2 * self.columns + 1)


def hide(uniform: Tensor, keep: float | Tensor, hole: Hole) -> tuple[Tensor, Tensor]:
    """Turn uniform numbers into masks: the holes' centres, and all hidden pixels.

    Each pixel stays visible with probability `keep`, whatever the hole's size.
    """
    centres = (uniform >= keep ** (1 / hole.area)).float()
    if hole.area == 1:
        return centres, centres
    size = (2 * hole.rows + 1, 2 * hole.columns + 1)
    return centres, F.max_pool2d(centres, size, 1, hole)
