"""An image of any dimensions, read and written a window at a time."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .calibration import Calibration

MAX_SIDE = 200_000
MAX_PLANES = 10_000_000
MAX_PIXELS = 2**40
NO_DATA = 1e38  # the ends of float32's range mark missing pixels in some programs

Place = dict[str, int]  # which plane: an index for each axis letter


class Region(NamedTuple):
    """A rectangle of one plane, in all its colours."""

    place: Place
    rows: slice
    columns: slice


def check_size(name: str, shape: tuple[int, ...], axes: str) -> None:
    pixels, plane = math.prod(shape), [shape[axes.index(axis)] for axis in "YX"]
    if pixels == 0:
        raise ValueError(f"{name} is empty: its shape is {shape}. Give an image with pixels.")
    if max(plane) > MAX_SIDE or pixels > min(MAX_PIXELS, MAX_PLANES * math.prod(plane)):
        raise ValueError(
            f"{name} has the shape {shape}, past the limits of {MAX_SIDE:,} pixels a side, "
            f"{MAX_PLANES:,} planes and {MAX_PIXELS:,} pixels in all. Split it, or check the file's header."
        )


@dataclass(frozen=True, eq=False)
class Stack:
    data: Any  # anything with shape, dtype and NumPy's basic indexing
    axes: str
    name: str = "image"
    calibration: Calibration = field(default_factory=Calibration)
    notes: tuple[str, ...] = ()  # what the user should be told about how it was read
    files: tuple[Path, ...] = ()
    guessed: bool = False  # whether any axis was named from the shape

    def __post_init__(self) -> None:
        if self.dtype.kind == "b":
            raise TypeError(
                f"{self.name} is a true/false mask, not an intensity image. Denoise the image it came from."
            )
        if self.dtype.kind not in "iuf":
            raise TypeError(f"{self.name} holds {self.dtype} values. Give an image of real numbers.")
        check_size(self.name, self.shape, self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(size) for size in self.data.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.data.dtype)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.axes, self.shape, strict=True))

    @property
    def plane_shape(self) -> tuple[int, int]:
        return self.sizes["Y"], self.sizes["X"]

    @property
    def colours(self) -> int:
        """3 or 4 for RGB and RGBA. Any other number of samples is taken for separate channels."""
        return self.sizes["S"] if self.sizes.get("S") in (3, 4) else 1

    @property
    def plane_axes(self) -> str:
        """The axes that lead from plane to plane."""
        return "".join(axis for axis in self.axes if axis not in ("YXS" if self.colours > 1 else "YX"))

    def places(self, axes: str) -> Iterator[Place]:
        for indices in itertools.product(*(range(self.sizes[axis]) for axis in axes)):
            yield dict(zip(axes, indices, strict=True))

    def whole(self, place: Place) -> Region:
        return Region(place, *(slice(0, size) for size in self.plane_shape))

    def around(self, point: Place, side: int) -> Region:
        """At most `side` pixels square about a point. It moves in coarse steps, so a small pan leaves it be."""
        cuts = []
        for axis, size in zip("YX", self.plane_shape, strict=True):
            start = (point.get(axis, size // 2) - side // 2 + 64) // 128 * 128
            start = max(min(start, math.ceil((size - side) / 32) * 32), 0)
            cuts.append(slice(start, min(start + side, size)))
        return Region({axis: min(max(point.get(axis, 0), 0), self.sizes[axis] - 1) for axis in self.plane_axes}, *cuts)

    def grid(self, height: int, width: int) -> list[tuple[slice, slice]]:
        """Cut a plane into pieces of this size; the last ones may be smaller."""
        cuts = zip(self.plane_shape, (height, width), strict=True)
        return list(
            itertools.product(
                *([slice(at, min(at + step, size)) for at in range(0, size, step)] for size, step in cuts)
            )
        )

    def tiles(self, most: int) -> list[tuple[slice, slice]]:
        """A grid of nearly equal tiles of at most `most` pixels a side, starting at multiples of 32."""
        return self.grid(*(math.ceil(size / math.ceil(size / most) / 32) * 32 for size in self.plane_shape))

    def key(self, region: Region) -> tuple[Any, ...]:
        where: dict[str, Any] = {"S": slice(None), **region.place, "Y": region.rows, "X": region.columns}
        return tuple(where[axis] for axis in self.axes)

    def read(self, region: Region) -> np.ndarray:
        """(colours, rows, columns) in float64, with NaN for masked, infinite and no-data pixels."""
        piece = self.data[self.key(region)]
        piece = piece.compute() if hasattr(piece, "compute") else piece
        values = np.ma.filled(np.ma.asarray(piece).astype(np.float64), np.nan)
        if self.dtype.kind == "f":
            values[np.abs(values) > NO_DATA] = np.nan
        kept = [axis for axis in self.axes if axis not in self.plane_axes]
        values = values.transpose([kept.index(axis) for axis in "SYX" if axis in kept])
        return np.ascontiguousarray(values.reshape(-1, *values.shape[-2:]))

    def arrange(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `read`'s ordering: what `data[key(region)]` would look like."""
        order = ["SYX".index(axis) for axis in self.axes if axis not in self.plane_axes]
        return values.transpose(order) if self.colours > 1 else values[0].transpose([axis - 1 for axis in order])

    def write(self, region: Region, values: np.ndarray) -> None:
        self.data[self.key(region)] = self.arrange(values)

    def holding(self, data: Any) -> "Stack":
        """Other pixels with the same axes and calibration."""
        return replace(self, data=data, notes=(), files=())
