"""Planes at half their resolution, and back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .stack import Region, Stack


def halve(planes: np.ndarray) -> np.ndarray:
    """The mean of the known ones of each 2 × 2 pixels, along the last two axes."""
    padded = np.pad(planes, [(0, 0)] * (planes.ndim - 2) + [(0, size % 2) for size in planes.shape[-2:]], "edge")
    corners = np.stack([padded[..., row::2, column::2] for row in (0, 1) for column in (0, 1)])
    count = np.sum(~np.isnan(corners), 0)
    return np.divide(np.nansum(corners, 0), count, out=np.full(count.shape, np.nan), where=count > 0)


def double(planes: np.ndarray) -> np.ndarray:
    """Smooth planes that `halve` turns into these. Polynomials up to the fourth degree come back exactly."""
    for _ in range(2):
        padded = np.pad(planes, [(0, 0)] * (planes.ndim - 1) + [(2, 2)], "edge")
        near, far = padded[..., 3:-1] - padded[..., 1:-3], padded[..., 4:] - padded[..., :-4]
        slope = (22 * np.nan_to_num(near) - 3 * np.nan_to_num(far)) / 128
        planes = np.stack([planes - slope, planes + slope], -1).reshape(*planes.shape[:-1], -1).swapaxes(-1, -2)
    return planes


def halved_region(region: Region) -> Region:
    return Region(region.place, *(slice(cut.start // 2, -(-cut.stop // 2)) for cut in region[1:]))


def halved_stack(stack: Stack, prepare: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Stack:
    """`prepare` is applied to what is read, before it is halved."""
    return stack.holding(_Halved(stack, prepare))


@dataclass(frozen=True, eq=False)
class _Halved:
    """Reads one region at a time, as `Stack.read` does."""

    whole: Stack
    prepare: Callable[[np.ndarray], np.ndarray]
    dtype = np.dtype(np.float64)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(-(-size // 2) if axis in "YX" else size for axis, size in self.whole.sizes.items())

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        at = dict(zip(self.whole.axes, key, strict=True))
        cuts = (slice(2 * at[axis].start, min(2 * at[axis].stop, self.whole.sizes[axis])) for axis in "YX")
        region = Region({axis: at[axis] for axis in self.whole.plane_axes}, *cuts)
        return self.whole.arrange(halve(self.prepare(self.whole.read(region))))
