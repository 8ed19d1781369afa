"""The images in a folder, and a folder of TIFFs as one stack."""

import math
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from .axes import guess_axes
from .file_names import arrange, counting
from .lazy import Pieces
from .read_tiff import TiffImages
from .stack import Stack

TIFF_SUFFIX = r"\.(tiff?|btf|tf8|lsm|stk)"
OUR_OUTPUT = re.compile(r"(.*)_(denoised|uncertainty|noise_variance|mc_variance)")


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def stem(path: Path) -> str:
    return re.sub(rf"(?i)(\.ome)?({TIFF_SUFFIX}|\.zarr)?$", "", Path(os.path.abspath(path)).name, count=1)


def is_result(path: Path) -> bool:
    """Whether a file is one of our own, by its name and what lies beside it."""
    match = OUR_OUTPUT.fullmatch(stem(path))
    beside = (f"{match[1]}_report.json", f".{match[1]}.unfinished") if match else ()
    return any(path.with_name(name).exists() for name in beside)


def list_images(folder: Path) -> list[Path]:
    """A folder's TIFFs and Zarrs, with numbers in their names in counting order."""
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(
        (path for path in visible if re.fullmatch(TIFF_SUFFIX, path.suffix.lower()) or is_zarr(path)),
        key=lambda path: counting(path.name),
    )


def read_folder(folder: Path) -> Stack:
    listed = [path for path in list_images(folder) if path.is_file() and not is_result(path)]
    files = [path.resolve() for path in listed]
    if not files:
        raise FileNotFoundError(f"The folder {folder} holds no TIFF files. Give a file, or a folder of them.")
    if len(images := TiffImages(files[0])) > 1:
        raise ValueError(f"The files in {folder} hold several series. Give one of the files, and choose a series.")
    first, within = images.with_letters(0)
    if set(files) <= set(first.files):  # one file, or one OME data set in many
        return first

    order, grid, letters = arrange([stem(path) for path in listed], within)
    model, files = files[0], [files[number] for number in order]

    def open_piece(number: int) -> Any:
        piece = TiffImages(files[number])[0]
        if (piece.shape, piece.dtype) != (first.shape, first.dtype):
            raise ValueError(
                f"{files[number]} is {piece.shape} {piece.dtype}, unlike {model.name}, which is "
                f"{first.shape} {first.dtype}. A folder read as one stack needs files that are alike. "
                "Remove an unfinished one, or denoise the files one by one."
            )
        return piece.data

    open_piece(len(files) - 1)  # the likeliest to be shorter, and otherwise the last to be read
    data = Pieces(grid, open_piece)
    axes, calibration = guess_axes(data.shape, letters + within), first.calibration
    if calibration.channel_names and (axis := axes.find("C")) in range(len(grid)):  # each file names its own
        apart = math.prod(grid[axis + 1 :])
        names = [TiffImages(file)[0].calibration.channel_names[:1] for file in files[: grid[axis] * apart : apart]]
        calibration = replace(calibration, channel_names=sum(names, ()) if all(names) else ())
    note = f"{len(files)} files were stacked in the order of their names."
    return Stack(data, axes, first.name, calibration, (note,), tuple(files), guessed=True)
