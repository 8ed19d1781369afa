"""From whatever a user hands over to a `Stack`."""

import functools
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .axes import guess_axes, parse_axes
from .folders import is_zarr, read_folder, stem
from .read_tiff import TiffImages
from .stack import Stack


def open_stack(image: Any, axes: str | None = None, series: int | None = None) -> Stack:
    """Open an array-like, a TIFF, a Zarr, or a folder of TIFFs, without reading its pixels."""
    if isinstance(image, str | os.PathLike):
        return Archive(Path(image).expanduser()).open(series, axes)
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


class Archive:
    """A file or folder that holds one or more series. It is parsed once, when first needed."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @functools.cached_property
    def _images(self) -> Any:
        if is_zarr(self.path):
            from .read_zarr import ZarrImages

            return ZarrImages(self.path)
        if not self.path.exists():
            raise FileNotFoundError(f"There is no file at {self.path}. Check the path.")
        return [read_folder(self.path)] if self.path.is_dir() else TiffImages(self.path)

    def __len__(self) -> int:
        return len(self._images)

    @property
    def files(self) -> set[Path]:
        """All the files that lead to these same series."""
        return self._images.files if isinstance(self._images, TiffImages) else {self.path.resolve()}

    def name(self, series: int | None) -> str:
        return stem(self.path) + (f"_s{series}" if len(self) > 1 else "")

    def open(self, series: int | None, axes: str | None = None) -> Stack:
        if series is None and len(self) > 1:
            raise ValueError(f"{self.path} holds {len(self)} series. Choose one with series=0 to {len(self) - 1}.")
        if series is not None and series not in range(len(self)):
            raise ValueError(f"{self.path} has no series {series!r}. Choose from 0 to {len(self) - 1}.")
        stack = self._images[series or 0]
        stack = replace(stack, name=self.name(series), data=_Reopened(stack.data, self.path.resolve(), series))
        return stack if axes is None else relabel(stack, axes)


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
    return Archive(path).open(series).data


def relabel(stack: Stack, axes: str) -> Stack:
    axes = parse_axes(axes, stack.shape)
    names = stack.calibration.channel_names if axes.find("C") == stack.axes.find("C") else ()
    return replace(stack, axes=axes, calibration=replace(stack.calibration, channel_names=names), guessed=False)
