"""Reading a napari layer: its axes, its calibration, and where the user is looking."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from ..stacks.axes import LETTERS, UNKNOWN, guess_axes
from ..stacks.calibration import Calibration, in_base_units
from ..stacks.folders import list_images
from ..stacks.lazy import Part
from ..stacks.opening import Archive, relabel
from ..stacks.stack import Place, Region, Stack

TRIAL_SIDE = 2048


@dataclass(frozen=True, eq=False)
class Source:
    layer: Any
    stack: Stack
    path: Path | None  # of the file behind the layer, if the layer shows all of it

    @classmethod
    def of(cls, layer: Any, axes: str = "") -> Source:
        """Pixels come from the layer. napari drops a TIFF's axes and pixel size, so those are read again."""
        data = layer.data[0] if layer.multiscale else layer.data
        stack, path = Stack(data, _layer_axes(layer, tuple(data.shape)), layer.name, guessed=_is_unnamed(layer)), None
        if layer.source.path and (archive := Archive(Path(layer.source.path))).path.exists():
            with contextlib.suppress(OSError, ValueError, TypeError):  # another plugin's format
                stored = archive.open(0)  # the series that napari shows
                stack = _as_stored(stack, stored, archive.path)
                path = archive.path if len(archive) == 1 and stored.shape == stack.shape else None
        if axes.strip() and axes.strip().upper() != stack.axes:
            stack = relabel(stack, axes)
        sized = zip(stack.axes, layer.scale, layer.units, strict=False)
        steps = {
            axis: step for axis, size, unit in sized if axis in "TZYX" and (step := in_base_units(axis, size, unit))
        }
        names = stack.calibration.channel_names if "C" in stack.axes else ()
        stack = replace(stack, calibration=Calibration(stack.calibration.steps | steps, names))
        return cls(layer, stack, path)

    def point(self, world: Any) -> Place:
        """The pixel at a position in the viewer."""
        indices = np.round(self.layer.world_to_data(world)).astype(int).tolist()
        return dict(zip(self.stack.axes, indices, strict=False))

    def focus(self, viewer: Any) -> Place:
        """The pixel in the middle of the canvas, on the plane that the sliders show."""
        world = list(viewer.dims.point)
        for axis, centre in zip(viewer.dims.displayed[::-1], viewer.scene.camera.center[::-1], strict=False):
            world[axis] = centre
        return self.point(world)

    def outline(self, shapes: Any, index: int) -> np.ndarray:
        """The (row, column) corners of a drawn shape."""
        start = list(self.layer.data_to_world([0] * self.layer.ndim))
        worlds = (shapes.data_to_world(corner) for corner in shapes.data[index])
        corners = np.array([self.layer.world_to_data(start[: -len(world)] + list(world)) for world in worlds])
        return corners[:, [self.stack.axes.index(axis) for axis in "YX"]]

    def align(self, labels: Any) -> Callable[[], Any]:
        """A call, for a worker, that gives a Labels layer's data as they lie on this layer's pixels.

        Labels that were never scaled or moved, and fit the plane, are meant pixel for pixel.
        """
        data, count = labels.data[0] if labels.multiscale else labels.data, labels.ndim
        if count > self.layer.ndim:
            raise ValueError(f"{labels.name} has more dimensions than {self.layer.name}. Choose other labels.")
        shape = self.stack.shape[: self.layer.ndim][-count:]
        corners = np.vstack([np.zeros(count), np.eye(count)])
        worlds = [self.layer.data_to_world(np.pad(corner, (self.layer.ndim - count, 0)))[-count:] for corner in corners]
        mapped = np.array([labels.world_to_data(world) for world in worlds])
        untouched = np.allclose([labels.data_to_world(corner) for corner in corners], corners)
        if tuple(data.shape[-2:]) == shape[-2:] and (untouched or np.allclose(mapped, corners)):
            return lambda: data
        matrix = (mapped[1:] - mapped[0]).T
        return lambda: ndimage.affine_transform(
            np.asarray(data), matrix, mapped[0], shape, order=0, mode="grid-constant"
        )

    def trial(self, viewer: Any, shapes: Any | None) -> tuple[Stack, Region, Place]:
        """The part to try on, the region to estimate in it, and the part's first pixel.

        It is the viewed plane, within the last of `shapes` if given. Its neighbours stay in as context.
        """
        stack = self.stack
        place, *cuts = stack.around(self.focus(viewer), TRIAL_SIDE)
        if shapes is not None:
            corners = self.outline(shapes, -1).round().astype(int)
            bounds = zip(corners.min(0).tolist(), corners.max(0).tolist(), stack.plane_shape, strict=True)
            cuts = [slice(max(low, 0), min(high + 1, size, max(low, 0) + TRIAL_SIDE)) for low, high, size in bounds]
        box = {axis: range(size) for axis, size in stack.sizes.items()}
        box |= {axis: range(index, index + 1) for axis, index in place.items() if axis not in "TZ"}
        box |= {axis: range(cut.start, cut.stop) for axis, cut in zip("YX", cuts, strict=True)}
        if not all(box.values()):
            raise ValueError("The rectangle lies outside the image. Draw it on the image.")
        part = replace(stack, data=Part(stack.data, tuple(box.values())))
        origin = {axis: side.start for axis, side in box.items()}
        return part, part.whole({axis: index - origin[axis] for axis, index in place.items()}), origin


def _is_unnamed(layer: Any) -> bool:
    return any(label[:1].upper() not in set(LETTERS) for label in layer.axis_labels[:-2])


def _layer_axes(layer: Any, shape: tuple[int, ...]) -> str:
    labels = "".join(label[:1].upper() if label[:1].upper() in set(LETTERS) else UNKNOWN for label in layer.axis_labels)
    named = labels.replace(UNKNOWN, "")
    if {"Y", "X"} <= set(named) and len(set(named + "S" * layer.rgb)) == len(named) + layer.rgb:
        return guess_axes(shape, labels + "S" * layer.rgb)
    return guess_axes(shape, UNKNOWN * (len(shape) - 3) + "YXS" if layer.rgb else None)


def _as_stored(shown: Stack, stored: Stack, path: Path) -> Stack:
    """What a layer shows, with what its file or folder says of it."""
    if letters := _matching_axes(stored, shown.shape):
        # napari's stack of a folder reads a whole file for any pixel of it.
        untouched = path.is_dir() and str(getattr(shown.data, "name", "")).startswith("stack-")
        same = untouched and letters == stored.axes and stored.files == tuple(map(Path.resolve, list_images(path)))
        return replace(stored, data=stored.data if same else shown.data, axes=letters, name=shown.name)
    if math.prod(stored.shape) != math.prod(shown.shape) or stored.plane_shape != shown.plane_shape:
        return shown
    pixel = {axis: step for axis, step in stored.calibration.steps.items() if axis in "YX"}
    note = f"The files are {stored.axes}, which napari shows as {shown.axes}. bnn-denoise --stack keeps them apart."
    return replace(shown, calibration=Calibration(pixel), notes=(note,), files=stored.files)


def _matching_axes(stored: Stack, shape: tuple[int, ...]) -> str | None:
    """The file's axes, less the channels if the layer is one of them."""
    for absent in ("", "C", "S"):
        axes = "".join(axis for axis in stored.axes if axis != absent)
        if tuple(stored.sizes[axis] for axis in axes) == shape:
            return axes
    return None
