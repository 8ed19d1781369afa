"""From whatever a user hands over to a `Stack`."""

import math
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from . import read_tiff
from .axes import UNKNOWN, guess_axes, parse_axes
from .lazy import Pieces
from .stack import Stack

TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".lsm", ".stk")
NAMED_AXES = {
    "t": "T",
    "tp": "T",
    "time": "T",
    "frame": "T",
    "z": "Z",
    "slice": "Z",
    "c": "C",
    "ch": "C",
    "channel": "C",
    "w": "C",
    "s": "R",
    "p": "R",
    "pos": "R",
    "position": "R",
    "xy": "R",
}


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
    axes = guess_axes(shape)
    return Stack(data, axes, notes=(f"From the shape, the axes were taken to be {axes}.",) * (len(shape) > 2))


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def list_images(folder: Path) -> list[Path]:
    """A folder's TIFFs and Zarrs, with numbers in their names in counting order."""
    files = [
        path
        for path in folder.iterdir()
        if not path.name.startswith(".") and (path.suffix.lower() in TIFF_SUFFIXES or is_zarr(path))
    ]
    return sorted(
        files,
        key=lambda path: [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name))],
    )


def count_series(path: Path) -> int:
    if is_zarr(path):
        from . import read_zarr

        return read_zarr.count_series(path)
    if not path.exists():
        raise FileNotFoundError(f"There is no file at {path}. Check the path.")
    return 1 if path.is_dir() else read_tiff.count_series(path)


def stem(path: Path) -> str:
    return re.sub(
        r"(\.ome)?(\.(tiff?|btf|tf8|lsm|stk|zarr))?$",
        "",
        Path(os.path.abspath(path)).name,
        count=1,
        flags=re.IGNORECASE,
    )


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
        stack = _read_folder(path) if path.is_dir() else read_tiff.read_tiff(path.resolve(), series or 0)
    name = stem(path) + (f"_s{series}" if count > 1 else "")
    stack = replace(stack, name=name, data=_Reopened(stack.data, path.resolve(), series))
    return stack if axes is None else relabel(stack, axes)


def relabel(stack: Stack, axes: str) -> Stack:
    """Override the axes. What was said of the guess no longer holds."""
    notes = tuple(note for note in stack.notes if "taken to be" not in note)
    return replace(stack, axes=parse_axes(axes, stack.shape), notes=notes)


def _read_folder(folder: Path) -> Stack:
    files = [path.resolve() for path in list_images(folder) if path.is_file()]
    if not files:
        raise FileNotFoundError(f"The folder {folder} holds no TIFF files. Give a file, or a folder of them.")
    first = read_tiff.read_tiff(files[0], 0)
    if set(files) <= set(first.files):  # one file, or one OME data set in many
        return first

    def open_piece(number: int) -> Any:
        piece = read_tiff.read_tiff(files[number], 0)
        if (piece.shape, piece.dtype) != (first.shape, first.dtype):
            raise ValueError(
                f"{files[number]} is {piece.shape} {piece.dtype}, unlike {files[0].name}, which is "
                f"{first.shape} {first.dtype}. A folder read as one stack needs files that are alike."
            )
        return piece.data

    grid, letters = _grid([path.name for path in files], first.axes)
    data = Pieces(grid, open_piece)
    axes = guess_axes(data.shape, letters + first.axes)
    note = f"{len(files)} files were stacked in the order of their names, and the axes taken to be {axes}."
    return replace(first, data=data, axes=axes, notes=(note,), files=tuple(files))


def _grid(names: list[str], taken: str) -> tuple[tuple[int, ...], str]:
    """Sizes and letters of the axes that numbered names such as `cell_t03_z1.tif` span."""
    fields = list(zip(*(re.split(r"(\d+)", name) for name in names), strict=False))
    varying = [index for index, field in enumerate(fields) if len(set(field)) > 1]
    grid = tuple(len(set(fields[index])) for index in varying)
    if math.prod(grid) != len(names):
        return (len(names),), UNKNOWN
    letters = ""
    for index in varying:
        word = re.split(r"[^a-z]+", fields[index - 1][0].lower().rstrip("_- "))[-1]
        letter = NAMED_AXES.get(word, UNKNOWN) if index % 2 else "C"
        letters += UNKNOWN if letter in taken + letters else letter
    return grid, letters
