"""The layers that the plugin adds, each lying exactly on its source."""

import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from napari.utils.transforms import CompositeAffine

from ..events import Preview
from ..stacks.lazy import as_dask
from ..stacks.stack import Place
from .runs import Outcome
from .source import Source

MARK = "napari-bnn-denoise"
LARGEST_LEVEL = 4096
UNITS = {
    "uncertainty": "Uncertainty: one standard deviation, in intensity units",
    "noise variance": "Noise variance, in intensity units squared",
    "residual": "Raw − denoised, in intensity units",
}

# An outcome, with any files behind it, lives as long as one of its layers.
outcomes: weakref.WeakKeyDictionary[Any, Outcome] = weakref.WeakKeyDictionary()


def is_output(layer: Any) -> bool:
    return MARK in layer.metadata


def find(viewer: Any, source: Source, role: str) -> Any | None:
    """Our layer for a source, unless the user has made it their own by renaming it."""
    for layer in viewer.layers:
        mark = layer.metadata.get(MARK, {})
        if (mark.get("source"), mark.get("role"), mark.get("name")) == (str(source.layer.unique_id), role, layer.name):
            return layer
    return None


def remove(viewer: Any, source: Source, *roles: str) -> None:
    for role in roles:
        if (layer := find(viewer, source, role)) is not None:
            viewer.layers.remove(layer)


def show_preview(viewer: Any, source: Source, preview: Preview, origin: Place, role: str) -> None:
    """A preview is one plane, moved to where that plane lies in the stack."""
    stack, (place, rows, columns) = source.stack, preview.region
    image = np.expand_dims(stack.arrange(preview.image), [stack.axes.index(axis) for axis in place])
    start = place | {"Y": rows.start, "X": columns.start}
    corner = [origin.get(axis, 0) + start.get(axis, 0) for axis in stack.axes][: source.layer.ndim]
    geometry = _geometry(source.layer, corner)
    if (layer := find(viewer, source, role)) is None:
        _add(
            viewer,
            source,
            role,
            image,
            **geometry,
            **_look(source.layer)
            | {"blending": "opaque" if source.layer.blending == "additive" else source.layer.blending},
        )
    else:
        layer.data, layer.translate = image, geometry["translate"]


def show_result(viewer: Any, outcome: Outcome, *, noise: bool) -> Iterator[None]:
    """Pauses after each layer, so that the caller can let the viewer draw in between."""
    source, result, channels = outcome.source, outcome.result, outcome.result.report.channels
    for role in ("denoised", *UNITS):
        remove(viewer, source, role)
        yield
    denoised, preview = result.denoised, find(viewer, source, "preview")
    if preview is None or max(source.stack.plane_shape) > LARGEST_LEVEL:
        layer = _add(viewer, source, "denoised", denoised, **_geometry(source.layer), **_look(source.layer))
    else:  # removing a layer makes napari collect garbage, which is a visible stall
        layer = preview
        layer.data, layer.translate, layer.blending = denoised, source.layer.translate, source.layer.blending
        layer.name = f"{source.layer.name} denoised"
        layer.metadata[MARK] |= {"role": "denoised", "name": layer.name}
    outcomes[layer] = outcome
    if source.layer.blending == "additive":  # both together would be twice as bright
        source.layer.visible = False
    yield
    _add_map(
        viewer,
        outcome,
        "uncertainty",
        result.uncertainty,
        "viridis",
        (0, 3.5 * max(item.uncertainty for item in channels) or 1),
    )
    yield
    if noise:
        _add_map(
            viewer,
            outcome,
            "noise variance",
            result.noise_variance,
            "magma",
            (0, 3 * max(item.sigma for item in channels) ** 2 or 1),
        )
        yield
    if layer in viewer.layers:
        viewer.layers.selection.active = layer


def show_residual(viewer: Any, outcome: Outcome) -> None:
    source, result = outcome.source, outcome.result
    remove(viewer, source, "residual")
    raw, denoised = (as_dask(image.data, image.axes) for image in (source.stack, result.images.denoised))
    reach = 3 * max(item.sigma for item in result.report.channels) or 1
    _add_map(viewer, outcome, "residual", raw.astype(np.float32) - denoised, "gray", (-reach, reach)).visible = True


def _add_map(viewer: Any, outcome: Outcome, role: str, data: Any, colormap: str, limits: tuple[float, float]) -> Any:
    """Maps start hidden, so that they do not cover the picture. Those of RGB average the colours."""
    source = outcome.source
    data = data[..., :3].mean(-1) if source.layer.rgb else data
    geometry = _geometry(source.layer)
    layer = _add(
        viewer, source, role, data, **geometry, rgb=False, colormap=colormap, contrast_limits=limits, visible=False
    )
    layer.colorbar.visible = True
    layer.metadata["units"] = UNITS[role]
    outcomes[layer] = outcome
    return layer


def label_units(viewer: Any) -> None:
    """Name the units of the topmost visible map on the canvas, unless other text is there."""
    overlay = viewer.canvas.overlays.text
    if overlay.text in ("", *UNITS.values()):
        shown = [layer.metadata.get("units", "") for layer in viewer.layers if is_output(layer) and layer.visible]
        overlay.text = shown[-1] if shown else ""
        overlay.visible = bool(overlay.text)


def _add(viewer: Any, source: Source, role: str, data: Any, **options: Any) -> Any:
    levels = [data]
    axes = source.stack.axes[: data.ndim]
    while max(levels[-1].shape[axes.index(axis)] for axis in "YX") > LARGEST_LEVEL:
        levels.append(levels[-1][tuple(slice(None, None, 2 if axis in "YX" else 1) for axis in axes)])
    mark = {"source": str(source.layer.unique_id), "role": role}
    many = len(levels) > 1
    layer = viewer.add_image(
        levels if many else data, multiscale=many, name=f"{source.layer.name} {role}", metadata={MARK: mark}, **options
    )
    layer.metadata[MARK]["name"] = layer.name
    return layer


def _geometry(layer: Any, corner: list[int] | None = None) -> dict[str, Any]:
    shared = {name: getattr(layer, name) for name in ("scale", "rotate", "shear")}
    translate = CompositeAffine(translate=layer.translate, ndim=layer.ndim, **shared)(corner or [0] * layer.ndim)
    return shared | {
        "translate": translate,
        "affine": layer.affine.affine_matrix,
        "units": layer.units,
        "axis_labels": layer.axis_labels,
    }


def _look(layer: Any) -> dict[str, Any]:
    names = ("rgb", "colormap", "contrast_limits", "gamma", "blending", "opacity", "interpolation2d", "rendering")
    return {name: getattr(layer, name) for name in names}
