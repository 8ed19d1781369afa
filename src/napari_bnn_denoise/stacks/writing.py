"""Stacks to TIFF and OME-Zarr, a plane or a tile at a time, with their axes and calibration."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from .calibration import OME_STEPS
from .stack import Region, Stack

TILE = 1024
LARGEST_PLANE = 4096**2  # larger ones are written in tiles
LARGEST_CLASSIC = 2**32 - 2**27  # bytes of pixels that leave room for headers in a classic TIFF


def file_axes(stack: Stack) -> str:
    """A TIFF ends in rows, columns and colours; the other axes keep their order if they can."""
    axes = stack.plane_axes
    if len(axes) > 3:  # OME has three; it nests any other within the one before it
        nested = [axis for axis in axes if axis in "TZC"]
        for index, extra in enumerate(axis for axis in "RS" if axis in axes):
            nested[index] += extra
        axes = "".join(nested)
    return axes + ("YXS" if stack.colours > 1 else "YX")


def write_tiff(stack: Stack, path: Path, dtype: np.dtype) -> None:
    """An ImageJ hyperstack where that format can hold the stack, and otherwise an OME-TIFF."""
    shape = tuple(stack.sizes[axis] for axis in file_axes(stack))
    # Samples that are not colours are written as channels.
    axes = re.sub("S(?!$)", "E" if "C" in stack.axes else "C", file_axes(stack))
    steps = {axis: step for axis, step in stack.calibration.steps.items() if axis in axes}
    names = [re.sub(r"[\x00-\x1f]", " ", name) for name in stack.calibration.channel_names]
    names = names if len(names) == stack.sizes.get("C", 1) else []
    tiled = math.prod(stack.plane_shape) > LARGEST_PLANE
    big = tiled or math.prod(shape) * dtype.itemsize + 300 * math.prod(shape[:-2]) > LARGEST_CLASSIC
    imagej = bool(re.fullmatch("T?Z?C?YX", axes)) and dtype.str[1:] in ("u1", "u2", "f4") and not big

    metadata: dict[str, Any] = {"axes": axes}
    if imagej:
        metadata |= {key: steps[axis] for axis, key in (("Z", "spacing"), ("T", "finterval")) if axis in steps}
        metadata |= {"unit": "um"} if "X" in steps else {"zunit": "um"} if "Z" in steps else {}
        metadata |= {"Labels": names * (math.prod(shape[:-2]) // len(names))} if names else {}
    else:
        metadata |= {OME_STEPS[axis]: step for axis, step in steps.items()}
        metadata |= {"Channel": {"Name": names}} if names and "E" not in axes else {}
    resolution = (1 / steps["X"], 1 / steps.get("Y", steps["X"])) if imagej and "X" in steps else None

    def pieces() -> Iterator[np.ndarray]:
        for region in _regions(stack, TILE if tiled else max(stack.plane_shape)):
            values = np.moveaxis(_convert(stack.read(region), dtype), 0, -1)
            yield values if stack.colours > 1 else values[..., 0]

    tifffile.imwrite(
        path, pieces(), shape=shape, dtype=dtype, imagej=imagej, ome=not imagej and dtype.itemsize < 8, bigtiff=big,
        photometric="rgb" if stack.colours > 1 else "minisblack", tile=(TILE, TILE) if tiled else None,
        resolution=resolution, metadata=metadata,
    )  # fmt: skip


def write_zarr(stack: Stack, path: Path, dtype: np.dtype) -> None:
    """OME-Zarr 0.4, whose axes are always in the order T, C, Z, Y, X. Colours become channels."""
    import zarr

    order = zarr_axes(stack)
    steps = stack.calibration.steps
    described = []
    for axis in order:
        kind, unit = (
            ("time", "second") if axis == "T" else ("space", "micrometer") if axis in "ZYX" else ("channel", None)
        )
        described.append(
            {"name": "c" if kind == "channel" else axis.lower(), "type": kind}
            | ({"unit": unit} if axis in steps else {})
        )
    level = {
        "path": "0",
        "coordinateTransformations": [{"type": "scale", "scale": [steps.get(axis, 1.0) for axis in order]}],
    }
    attributes: dict[str, Any] = {"multiscales": [{"version": "0.4", "axes": described, "datasets": [level]}]}
    if names := stack.calibration.channel_names:
        attributes["omero"] = {"channels": [{"label": name, "color": "FFFFFF"} for name in names]}
    array = zarr.create_group(path, zarr_format=2, attributes=attributes).create_array(
        "0",
        shape=tuple(stack.sizes[axis] for axis in order),
        chunks=tuple(min(stack.sizes[axis], TILE) if axis in "YX" else 1 for axis in order),
        dtype=dtype,
        chunk_key_encoding={"name": "v2", "separator": "/"},
    )
    target = Stack(array, order)
    for region in _regions(stack, TILE):
        target.write(region, _convert(stack.read(region), dtype))


def zarr_axes(stack: Stack) -> str:
    order = "".join(axis for axis in "TRCSZYX" if axis in stack.axes)
    if sum(axis in order for axis in "RCS") > 1:
        raise ValueError(f"OME-Zarr holds only one of R, C and S, and the axes are {stack.axes}. Save as TIFF.")
    return order


def _regions(stack: Stack, side: int) -> Iterator[Region]:
    places = stack.places("".join(axis for axis in file_axes(stack) if axis in stack.plane_axes))
    pieces = stack.grid(side, side)
    return (Region(place, *piece) for place in places for piece in pieces)


def _convert(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        # The largest 64-bit integers round up as floats, and would wrap.
        values = np.nan_to_num(values).round().clip(limits.min, np.nextafter(float(limits.max) + 1, 0))
    return values.astype(dtype)
