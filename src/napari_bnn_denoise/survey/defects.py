"""Pixels that are no measurement of the sample: padding, hot pixels and saturation."""

import numpy as np
from scipy import ndimage

STRAIGHT = 15  # pixels that a border must run along an edge
FULL_SCALES = [2**bits - 1 for bits in range(10, 17)]
HOT = 12  # times the height above their neighbours that 98% of a window's rising pixels stay under


def find_padding(plane: np.ndarray) -> np.ndarray:
    """Constant areas that touch an edge and end abruptly, as registration and stitching leave.

    Zero photon counts also form constant areas, but those fade out through lone photons.
    """
    padding = np.zeros(plane.shape, bool)
    rim = np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]])
    values, counts = np.unique(rim[~np.isnan(rim)], return_counts=True)
    if not counts.size:
        return padding
    same = plane == values[counts.argmax()]
    if (same | np.isnan(plane)).all():
        return same
    saturated = values[counts.argmax()] == np.nanmax(plane)
    if saturated or counts.max() < STRAIGHT or same.sum() < min(plane.shape):
        return padding

    beyond = []
    for turn in range(4):
        seen, found = np.rot90(same, turn), np.rot90(padding, turn)
        depth = np.where(seen.all(1), seen.shape[1], seen.argmin(1))
        straight = ndimage.grey_opening(depth, STRAIGHT, mode="mirror")
        found |= np.arange(seen.shape[1]) < straight[:, None]
        ends = np.flatnonzero((straight > 0) & (depth + 4 < seen.shape[1]))
        beyond.append(seen[ends[:, None], depth[ends, None] + np.arange(1, 5)].ravel())
    just_inside = np.concatenate(beyond)
    chance = (just_inside.sum() + 1) / (just_inside.size + 2)
    return padding if chance < 0.5 and padding.sum() * np.log(chance) < -150 else np.zeros_like(padding)


def find_hot_pixels(plane: np.ndarray) -> np.ndarray:
    """Lone pixels far brighter than noise or optics could make them. `plane` may hold NaN."""
    hot = np.zeros(plane.shape, bool)
    if min(plane.shape) < 3:
        return hot
    padded = np.pad(plane, 1, mode="reflect")
    height = plane - np.fmin(padded[1:-1, :-2], padded[1:-1, 2:])
    rises = height[::3, ::2][height[::3, ::2] > 0]
    if rises.size < 20:
        return hot
    rows, columns = np.nonzero(height > HOT * np.quantile(rises, 0.98, method="lower"))
    around = np.lib.stride_tricks.sliding_window_view(padded, (3, 3))[rows, columns].reshape(-1, 9)
    around = np.sort(np.nan_to_num(around, nan=np.nanmin(plane)), 1)
    # The third brightest of the nine, so that two hot pixels may touch.
    lone = around[:, -3] - around[:, 0] < 0.05 * (plane[rows, columns] - around[:, 0])
    hot[rows[lone], columns[lone]] = True
    return hot


def find_clipped(plane: np.ndarray, ceiling: float) -> np.ndarray:
    """Pixels at the channel's ceiling, or piled up at a converter's full scale that the survey never met."""
    top = np.fmax.reduce(plane, None)
    if top in FULL_SCALES and np.count_nonzero(plane == top) >= 4:
        ceiling = min(ceiling, top)
    return plane >= ceiling


def find_ceiling(values: np.ndarray, dtype: np.dtype) -> float:
    """The level at which the detector or the file saturates: the maximum, if values pile up there."""
    if values.size:
        top = values.max()
        levels, counts = np.unique(values[values >= np.quantile(values[::7], 0.9)], return_counts=True)
        if (
            counts[-1] >= 8
            and counts[-1] > 3 * counts[-4:-1].max(initial=0)
            and values.min() < top
            and len(np.unique(values[::7])) > 16
        ):
            return float(levels[-1])
    return float(np.iinfo(dtype).max) if dtype.kind in "iu" else np.inf
