"""Means and sums of regions, with errors that allow for the correlation between pixels."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from ..stacks.axes import WORDS
from ..stacks.canvas import Images
from ..stacks.stack import Place, Region, Stack
from ..survey.defects import find_clipped
from ..survey.noise import noise_kernel, shared_area
from .findings import Findings
from .report import Report

READ_AT_ONCE = 2**22  # pixels
HOT = 8  # times σ, from the estimate
TAIL_AREA = 36  # pixels of a region that feels half of the noise's long tail


class Totals(NamedTuple):
    """Of one region in one plane."""

    pixels: float
    saturated: float
    denoised: float
    variance: float
    raw: float
    raw_variance: float
    cut_off: float  # the doubt about saturated pixels, which all err the same way
    hot: float  # the excess of hot pixels in the raw sum, which is the same in every plane


def measure_regions(source: Stack, images: Images, report: Report, labels: Any) -> dict[str, np.ndarray]:
    regions = _match_axes(source, labels)
    row_axes = [axis for axis in WORDS if axis in source.axes and not (axis == "Z" and "Z" in regions.axes)]
    channels = {_key(channel.place, "RCS"): channel for channel in report.channels}
    found: dict[tuple[int, ...], list[Totals]] = defaultdict(list)
    for place in source.places(source.plane_axes):
        layers = _labels_of(regions, place)
        stacks = [source, images.denoised, images.uncertainty, images.noise_variance]
        small = np.prod(source.plane_shape) <= READ_AT_ONCE
        planes = [stack.read(source.whole(place)) for stack in stacks] if small and layers.any() else None
        for colour in range(source.colours):
            at = place | ({"S": colour} if source.colours > 1 else {})
            layer = layers[colour % len(layers)]
            for label, (rows, columns) in ndimage.value_indices(layer, ignore_value=0).items():
                box = slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)
                pieces = (
                    [plane[:, *box] for plane in planes]
                    if planes
                    else [stack.read(Region(place, *box)) for stack in stacks]
                )
                totals = _totals(layer[box] == label, channels[_key(at, "RCS")], *(piece[colour] for piece in pieces))
                found[*(at[axis] for axis in row_axes), int(label)].append(totals)

    keys = sorted(found)
    index = np.array(keys, np.int64).reshape(-1, len(row_axes) + 1)
    table = np.array([_through_depth(found[key]) for key in keys]).reshape(-1, len(Totals._fields))
    pixels, saturated, total, variance, raw, raw_variance, cut_off, hot = table.T
    variance, raw_variance = variance + cut_off**2, np.maximum(raw_variance, hot**2) + cut_off**2
    count = np.where(pixels > 0, pixels, np.nan)
    return {
        "label": index[:, -1],
        **{WORDS[axis]: column for axis, column in zip(row_axes, index.T, strict=False)},
        "pixels": pixels.astype(np.int64),
        "saturated": saturated.astype(np.int64),
        "mean": total / count,
        "mean_std": np.sqrt(variance) / count,
        "sum": total,
        "sum_std": np.sqrt(variance),
        "raw_mean": raw / count,
        "raw_mean_std": np.sqrt(raw_variance) / count,
    }


def _key(place: Place, axes: str) -> tuple[int | None, ...]:
    return tuple(place.get(axis) for axis in axes)


def _match_axes(source: Stack, labels: Any) -> Stack:
    """Find which of the image's axes the labels have."""
    labels = labels if hasattr(labels, "shape") else np.asarray(labels)
    if labels.dtype.kind not in "biu":
        raise TypeError(f"Labels must be whole numbers, not {labels.dtype}. Convert them with .astype(int).")
    for absent in ("", "S", "CS", "TS", "TCS", "RTCS", "RTZCS", "ZS", "ZCS"):
        axes = "".join(axis for axis in source.axes if axis not in absent)
        if tuple(source.sizes[axis] for axis in axes) == tuple(labels.shape):
            return Stack(labels.astype(np.uint8) if labels.dtype.kind == "b" else labels, axes, "labels")
    raise ValueError(
        f"Labels of shape {tuple(labels.shape)} do not fit the image, which is {source.axes} {source.shape}. "
        f"Give them its shape, or that of one plane: {source.plane_shape}."
    )


def _labels_of(regions: Stack, place: Place) -> np.ndarray:
    return np.nan_to_num(regions.read(regions.whole(place))).astype(np.int64)


def _totals(
    inside: np.ndarray,
    found: Findings,
    raw: np.ndarray,
    denoised: np.ndarray,
    uncertainty: np.ndarray,
    noise: np.ndarray,
) -> Totals:
    """Denoising moves noise between pixels but leaves its total over a wide area.

    So a pixel's error, of variance u², must be shared over an area of σ² / u² pixels (more for
    correlated noise). The errors' correlation is taken to be a bell of that area.
    """
    kernel = noise_kernel(np.array(found.correlation))
    inside = inside & ((noise > 0) if found.sigma else ~np.isnan(denoised))  # padding has no noise
    hot = inside & (np.abs(raw - denoised) > HOT * np.sqrt(noise))
    clipped = inside & ~hot & find_clipped(raw, found.ceiling or np.inf)
    error, sigma = np.where(inside & ~clipped, uncertainty, 0), np.sqrt(np.where(inside, noise, 0))
    bins = sigma
    for axis, size in enumerate(sigma.shape):
        bins = np.add.reduceat(bins, range(0, size, found.binning), axis)
    raw_variance = max(np.sum(bins * ndimage.correlate(bins, kernel, mode="constant")), 0.25 * np.sum(bins**2))
    tail = 1 + (found.correlation_tail - 1) * inside.sum() / (inside.sum() + TAIL_AREA * found.binning**2)
    raw_variance *= tail
    area = found.binning**2 * tail * shared_area(np.array(found.correlation))
    area = max(area * np.sum(sigma**2) / max(np.sum(error**2), 1e-300), 1)
    shared = error
    for axis, size in enumerate(inside.shape):
        reach = min(size - 1, int(2 * area**0.5))
        bell = np.exp(-np.pi * np.arange(-reach, reach + 1) ** 2 / area)
        shared = ndimage.correlate1d(shared, bell, axis, mode="constant")
    # The widest bands of stripes pass for the picture and stay, so they count in full for a large region.
    stripes = np.sum((found.row_stripes * inside.sum(1)) ** 2) + np.sum((found.column_stripes * inside.sum(0)) ** 2)
    stripes *= found.binning
    in_step = error.sum() ** 2 / 2
    variance = np.sum(error * shared) + stripes * in_step / max(stripes + in_step, 1e-300)
    sums = denoised[inside].sum(), variance, raw[inside].sum(), raw_variance + stripes
    excess = float(np.linalg.norm((raw - denoised)[hot]))
    return Totals(inside.sum(), clipped.sum(), *sums, uncertainty[clipped].sum(), excess)


def _through_depth(planes: list[Totals]) -> Totals:
    """Planes that informed each other err together, but by no more than their raw noise."""
    total = Totals(*np.sum(planes, 0))
    in_step = sum(plane.variance**0.5 for plane in planes) ** 2
    return total._replace(variance=min(in_step, max(total.variance, total.raw_variance)))
