"""A sensor's outermost rows are often blank or offset, which only a longer stretch shows than the networks see."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from ..survey.noise import noise_kernel
from ..survey.windows import Window

EDGE = 3  # pixels
REACH = 128  # pixels to either side that a mean takes in; the decision looks twice as far
SHORTEST = 80  # pixels; shorter rows count less, or a small picture would be mostly edge
CLEARLY = 1.5  # standard errors


def restore_edges(window: Window, mean: Tensor, error: Tensor, noise: Tensor, correlation: np.ndarray) -> Tensor:
    mean, maps = mean.clone(), (window.components.values, error.minimum(noise), noise, window.components.valid)
    for axis, size in enumerate(window.cleaned.values.shape[1:]):
        edges = sorted({*range(min(EDGE, size)), *range(max(size - EDGE, 0), size)})
        shared = mean.new_tensor([max(noise_kernel(row).take(3, axis).sum(), 1) for row in correlation])
        rows = (item.movedim(2 + axis, 2)[:, :, edges] for item in (mean, *maps))
        mean.movedim(2 + axis, 2)[:, :, edges] = _levelled(shared.view(-1, 1, 1, 1), *rows)
    return mean


def _levelled(shared: Tensor, mean: Tensor, raw: Tensor, error: Tensor, noise: Tensor, valid: Tensor) -> Tensor:
    """Rows move towards the raw mean along them, as far as Stein's risk estimate clearly says.

    That needs to know how much the estimate follows the noise. By Tweedie's formula, it is the error's variance.
    `shared` pixels along a row share their noise.
    """

    def along(values: Tensor | float, reach: int = 2 * REACH) -> Tensor:
        return F.avg_pool2d(values * valid, (1, 2 * reach + 1), 1, (0, reach), divisor_override=1)

    def wrong(part: Tensor, followed: Tensor) -> Tensor:
        """As much of a `part` of the estimate as is error. `followed` is its covariance with the noise."""
        clear = followed - along((raw - mean) * part) - CLEARLY * along(shared * noise * part.square()).sqrt()
        return part * (clear / along(part.square()).clamp_min(1e-30)).clamp(0, 1)

    count = along(1, REACH).clamp_min(1)
    detail = mean - along(mean, REACH) / count
    faint = 1 / (1 + (detail.square() / noise.clamp_min(1e-30)) ** 2)  # what exceeds 1 σ, such as a spot, stays
    # A row that hardly ripples has followed no noise, whatever its error.
    ripples = wrong(faint * detail, along(faint * error).minimum(4 * along(faint * detail.square())))
    offset = wrong(along(mean - raw, REACH) / count, -along(shared * noise / count))
    return mean - (ripples + offset) / (1 + (SHORTEST / count) ** 4)
