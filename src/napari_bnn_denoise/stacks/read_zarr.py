"""OME-Zarr images, and plain Zarr arrays, as lazy stacks."""

from pathlib import Path
from typing import Any

import zarr

from .axes import LETTERS, UNKNOWN, guess_axes
from .calibration import Calibration, in_base_units
from .stack import Stack


def _metadata(node: Any) -> dict[str, Any]:
    """Version 0.5 keeps under "ome" what 0.4 keeps at the top."""
    return dict(node.attrs.get("ome", node.attrs))


def _images(node: Any) -> list[Any]:
    """The image itself, or those within a plate or a collection; never their labels."""
    if isinstance(node, zarr.Array) or "multiscales" in _metadata(node):
        return [node]
    children = sorted(node.groups(), key=lambda child: (len(child[0]), child[0]))
    return [image for name, child in children if name != "labels" for image in _images(child)]


class ZarrImages:
    """The images of one Zarr, which is searched once."""

    def __init__(self, path: Path) -> None:
        self._path, self._nodes = path, _images(zarr.open(path, mode="r"))
        if not self._nodes:
            raise ValueError(f"{path} holds no OME-Zarr image. Give the path of an image or of an array in it.")

    def __len__(self) -> int:
        return len(self._nodes)

    def __getitem__(self, series: int) -> Stack:
        return _read(self._path, self._nodes[series])


def _read(path: Path, node: Any) -> Stack:
    files = ((path / node.path).resolve(),)
    if isinstance(node, zarr.Array):
        return Stack(node, guess_axes(node.shape), path.name, files=files, guessed=node.ndim > 2)
    try:
        scales = _metadata(node)["multiscales"][0]
        data = node[scales["datasets"][0]["path"]]
    except (KeyError, IndexError) as error:
        raise ValueError(f"{path} lacks its full-resolution level. Export or copy it again.") from error
    described = [
        axis if isinstance(axis, dict) else {"name": axis} for axis in scales.get("axes", "tczyx"[-data.ndim :])
    ]
    letters = "".join(name if (name := axis["name"].upper()) in set(LETTERS) else UNKNOWN for axis in described)
    axes = guess_axes(data.shape, letters if {"Y", "X"} <= set(letters) else None)
    sizes = [1.0] * data.ndim
    for owner in (scales["datasets"][0], scales):
        for transform in owner.get("coordinateTransformations", []):
            sizes = [size * factor for size, factor in zip(sizes, transform.get("scale", [1] * data.ndim), strict=True)]
    steps = {
        letter: in_base_units(letter, size, axis.get("unit"))
        for letter, size, axis in zip(axes, sizes, described, strict=True)
    }
    names = tuple(channel.get("label", "") for channel in _metadata(node).get("omero", {}).get("channels", []))
    calibration = Calibration({letter: step for letter, step in steps.items() if step}, names if all(names) else ())
    return Stack(data, axes, path.name, calibration, files=files, guessed=UNKNOWN in letters)
