"""Follows motion between frames, so that they can be averaged without smearing it."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.filters import box, enlarge

REACH = 3  # pixels from one frame to the next
STRIDE, CELL = 4, 16  # pixels between compared samples, and between decisions
CONVINCING = 0.75  # a move must cut the mismatch to this share of staying put, or it is only noise
VISIBLE = 0.5  # and to this share of the target's own contrast, or there is too little to follow


class Tracker:
    """Aligns one frame after another to a target, each search starting where the last one ended.

    Moves are whole pixels, so the noise keeps its statistics. Frames are (colours, rows, columns).
    """

    def __init__(self, target: np.ndarray) -> None:
        self._target = _outline(target)[..., ::STRIDE, ::STRIDE]
        self._frames = 0
        self._energy = _per_cell(self._target.square())[0]
        self._moves = torch.zeros(2, *(size // CELL for size in _outline_shape(target)), dtype=torch.long)

    def align(self, frame: np.ndarray) -> np.ndarray:
        self._frames += 1
        if self._frames <= 3 or self._frames % 2 or self._moves.any():  # less care will do while all stands still
            self._search(frame)
        return self._move(torch.from_numpy(frame)).numpy()

    def _search(self, frame: np.ndarray) -> None:
        side = 2 * REACH + 1
        moved = F.pad(self._move(_outline(frame)), (REACH,) * 4, mode="replicate")
        candidates = F.unfold(moved, side, stride=STRIDE).view(1, side * side, *self._target.shape[2:])
        mismatch = _per_cell((candidates - self._target).square_())
        mismatch[side * side // 2] *= CONVINCING
        least, best = mismatch.movedim(0, -1).contiguous().min(-1)
        best[least > VISIBLE * self._energy] = side * side // 2
        self._moves += torch.stack([best // side, best % side]) - REACH

    def _move(self, image: Tensor) -> Tensor:
        if not self._moves.any():
            return image
        height, width = image.shape[-2:]
        down, right = self._moves.repeat_interleave(CELL, 1).repeat_interleave(CELL, 2)[:, :height, :width]
        rows = (torch.arange(height)[:, None] + down).clamp_(0, height - 1)
        columns = (torch.arange(width) + right).clamp_(0, width - 1)
        return image.flatten(-2).index_select(-1, (rows * width + columns).flatten()).view(image.shape)


def _per_cell(samples: Tensor) -> Tensor:
    """Means over about 50 × 50 pixels. Over fewer, the noise of a dim movie would pass for motion."""
    return box(box(F.avg_pool2d(samples, CELL // STRIDE)))[0]


def _outline_shape(frame: np.ndarray) -> list[int]:
    return [size + -size % CELL for size in frame.shape[1:]]


def _outline(frame: np.ndarray) -> Tensor:
    """A frame without its finest noise and its background."""
    grey = torch.from_numpy(frame).nan_to_num().mean(0)[None, None]
    height, width = _outline_shape(frame)
    smooth = box(box(box(F.pad(grey, (0, width - grey.shape[3], 0, height - grey.shape[2]), mode="replicate"))))
    return smooth - enlarge(box(F.avg_pool2d(smooth, CELL)), CELL)
