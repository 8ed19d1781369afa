"""From whatever a user hands over to a `Stack`."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from . import read_tiff
from .axes import guess_axes, parse_axes
from .folders import is_zarr, read_folder, stem
from .stack import Stack


def open_stack(image: Any, axes: str | None = None, series: int | None = None) -> Stack:
    """Open an array-like, a TIFF, a Zarr, or a folder of TIFFs, without reading its pixels."""
    if isinstance(image, str | os.PathLike):
        return _open_path(Path(image).expanduser(), axes, series)
    if series is not None:
        raise ValueError("series= picks an image from a file. Leave it out for an array.")
    if hasattr(image, "detach"):  # a torch tensor
        image = image.detach().cpu().numpy()
    data = image if all(hasattr(image, name) for name in ("shape", "dtype", "__getitem__")) else np.asarray(image)
    if data.dtype == object and not data.shape:
        raise TypeError(f"Cannot denoise a {type(image).__name__}. Give an array or the path of a TIFF file.")
    shape = tuple(data.shape)
    if len(shape) < 2:
        raise ValueError(f"The image has the shape {shape}. Give an array with at least rows and columns.")
    if axes is not None:
        return Stack(data, parse_axes(axes, shape))
    return Stack(data, guess_axes(shape), guessed=len(shape) > 2)


def count_series(path: Path) -> int:
    if is_zarr(path):
        from . import read_zarr

        return read_zarr.count_series(path)
    if not path.exists():
        raise FileNotFoundError(f"There is no file at {path}. Check the path.")
    return 1 if path.is_dir() else read_tiff.look_over(path).series


@dataclass(frozen=True, eq=False)
class _Reopened:
    """Pixels in a file. Sent to another process, they open the file again there."""

    data: Any
    path: Path
    series: int | None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.data, name)

    def __getitem__(self, key: Any) -> Any:
        return self.data[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.path, self.series)


def _reopen(path: Path, series: int | None) -> Any:
    return _open_path(path, None, series).data


def _open_path(path: Path, axes: str | None, series: int | None) -> Stack:
    count = count_series(path)
    if series is None and count > 1:
        raise ValueError(f"{path} holds {count} series. Choose one with series=0 to {count - 1}.")
    if series not in (None, *range(count)):
        raise ValueError(f"{path} has no series {series!r}. Choose from 0 to {count - 1}.")
    if is_zarr(path):
        from .read_zarr import read_zarr

        stack = read_zarr(path, series or 0)
    else:
        stack = read_folder(path) if path.is_dir() else read_tiff.read_tiff(path.resolve(), series or 0)
    name = stem(path) + (f"_s{series}" if count > 1 else "")
    stack = replace(stack, name=name, data=_Reopened(stack.data, path.resolve(), series))
    return stack if axes is None else relabel(stack, axes)


def relabel(stack: Stack, axes: str) -> Stack:
    return replace(stack, axes=parse_axes(axes, stack.shape), guessed=False)
