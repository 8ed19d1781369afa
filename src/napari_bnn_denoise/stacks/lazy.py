"""Array-likes that read from disk only what is indexed. They take one integer or slice per axis."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class RawFile:
    """Uncompressed pixels in a file. It is mapped only during a read, so memory does not build up."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        return np.array(np.memmap(self.path, self.dtype, "r", self.offset, self.shape)[key])


class Pieces:
    """Arrays of one shape along new leading axes. `open_piece` takes a piece's flat index."""

    def __init__(self, grid: tuple[int, ...], open_piece: Callable[[int], Any]) -> None:
        self._numbers = np.arange(np.prod(grid)).reshape(grid)
        self._open = functools.lru_cache(4)(open_piece)
        self._first = self._open(0)
        self.shape, self.dtype = (*grid, *self._first.shape), self._first.dtype

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        numbers, within = self._numbers[key[: self._numbers.ndim]], key[self._numbers.ndim :]
        shape = np.broadcast_to(0, self._first.shape)[within].shape
        pieces = [self._open(int(number))[within] for number in np.ravel(numbers)]
        return np.array(pieces, self.dtype).reshape(numbers.shape + shape)


@dataclass(frozen=True, eq=False)
class Part:
    """A box within another array-like."""

    whole: Any
    box: tuple[range, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.box))

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.whole.dtype)

    def __getitem__(self, key: tuple[Any, ...]) -> Any:
        picked = (side[index] for side, index in zip(self.box, key, strict=True))
        return self.whole[
            tuple(slice(item.start, item.stop, item.step) if isinstance(item, range) else item for item in picked)
        ]


@dataclass(frozen=True, eq=False)
class Reordered:
    """Another array-like's pixels in the order of `sizes`. It holds them in the order `stored`, but for axes of 1."""

    whole: Any
    stored: str
    sizes: dict[str, int]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.whole.dtype)

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        wanted = dict(zip(self.sizes, key, strict=True))
        long = [axis for axis in self.stored if self.sizes[axis] > 1]
        picks = (wanted[axis] for axis in long)
        piece = self.whole[tuple(next(picks) if size > 1 else 0 for size in self.whole.shape)]
        kept = [axis for axis in long if isinstance(wanted[axis], slice)]
        turned = np.transpose(piece, [kept.index(axis) for axis in self.sizes if axis in kept])
        return np.resize(turned, np.broadcast_to(0, self.shape)[key].shape)


def as_dask(data: Any, axes: str) -> Any:
    """A dask array over any array-like, in chunks of one plane or a part of it."""
    import dask.array

    sides = {"Y": 2048, "X": 2048, "S": -1}
    chunks = tuple(sides.get(axis, 1) for axis in axes)
    meta = np.empty((0,) * len(axes), data.dtype)
    return dask.array.from_array(_Indexable(data), chunks, name=False, fancy=False, meta=meta, getitem=_get)


class _Indexable:
    def __init__(self, data: Any) -> None:
        self.data, self.shape, self.dtype, self.ndim = data, tuple(data.shape), data.dtype, len(data.shape)


def _get(source: _Indexable, key: tuple[Any, ...], *_: Any) -> np.ndarray:
    return np.asarray(source.data[key])
