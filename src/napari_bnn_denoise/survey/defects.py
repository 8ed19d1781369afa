"""Pixels that are no measurement of the sample: padding, hot and dead pixels and saturation."""

import numpy as np
from scipy import ndimage

STRAIGHT = 15  # pixels that a border must run along an edge
UNLIKELY = 20  # minus the logarithm of the chance of such a run
MOSTLY = 0.85  # where more of the data have a border's value, it cannot be told from them
FULL_SCALES = [2**bits - 1 for bits in range(10, 17)]
HOT = 12  # times the height above their neighbours that 98% of a window's rising pixels stay under
CLIFF = 0.05  # of its height: the most that a hot pixel's surroundings may rise; optics spread more
RARE, FEW = 2e-4, 24  # a share and a count of pixels; more lone bright ones than both may be photons


def find_padding(plane: np.ndarray) -> np.ndarray:
    """Constant areas that end abruptly, as registration and stitching leave: along an edge, or in a wide block.

    Zero photon counts also form constant areas, but those fade out through lone photons.
    """
    rim = np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]])
    values, counts = np.unique(rim[~np.isnan(rim)], return_counts=True)
    for value in dict.fromkeys([values[counts.argmax()] if counts.size else 0, 0]):
        same = plane == value
        if (same | np.isnan(plane)).all():
            return same
        # Constant areas at the top value are saturation.
        if value < np.nanmax(plane) and same.sum() >= STRAIGHT and (padding := _improbable_areas(plane, same)).any():
            return padding
    return np.zeros(plane.shape, bool)


def _improbable_areas(plane: np.ndarray, same: np.ndarray) -> np.ndarray:
    areas, chance = _constant_areas(same, STRAIGHT)
    if MOSTLY > chance > np.exp(-UNLIKELY / STRAIGHT):  # chance alone would give straight runs of that length
        areas, chance = _constant_areas(same, int(UNLIKELY / -np.log(chance)) | 1)
    abrupt = chance < 0.5 or (chance < MOSTLY and chance < same[~areas].mean() + 0.05)
    return areas & (abrupt and areas.sum() * np.log(chance) < -150 and _cuts_off_a_picture(plane, areas))


def _cuts_off_a_picture(plane: np.ndarray, areas: np.ndarray) -> bool:
    """Spots or cells on a black field leave small islands instead, which fade towards their shores."""
    height = np.nan_to_num(np.abs(plane - plane[areas][0]))
    shore, inland = (ndimage.maximum_filter(areas, size) & ~ndimage.maximum_filter(areas, size - 2) for size in (3, 9))
    solid = ndimage.grey_opening(~areas, STRAIGHT).sum() > 0.5 * (~areas).sum()
    return bool(solid and height[shore].sum() * inland.sum() >= 0.3 * height[inland].sum() * shore.sum())


def _constant_areas(same: np.ndarray, straight: int) -> tuple[np.ndarray, float]:
    """Also returns how often the pixels just beyond them have their value, too."""
    # Any block holds four pixels in a square of this grid; most planes have none, and are spared the filters.
    grid = same[:: straight // 2, :: straight // 2]
    blocks = (grid[1:, 1:] & grid[1:, :-1] & grid[:-1, 1:] & grid[:-1, :-1]).any()
    areas = ndimage.grey_opening(same, straight) if blocks else np.zeros_like(same)
    for turn in range(4):
        seen, found = np.rot90(same, turn), np.rot90(areas, turn)
        depth = np.where(seen.all(1), seen.shape[1], seen.argmin(1))
        found |= np.arange(seen.shape[1]) < ndimage.grey_opening(depth, straight, mode="mirror")[:, None]
    if not areas.any():
        return areas, 1.0
    beyond = same[ndimage.maximum_filter(areas, 11) & ~ndimage.maximum_filter(areas, 3)]
    return areas, (beyond.sum() + 1) / (beyond.size + 2)


def find_hot_pixels(plane: np.ndarray) -> np.ndarray:
    """Lone pixels far brighter than noise or optics could make them, and dead ones. `plane` may hold NaN."""
    return _towering(plane, clusters=True) | _towering(-plane, clusters=False)  # thin dark groups may be real gaps


def _towering(plane: np.ndarray, *, clusters: bool) -> np.ndarray:
    hot = np.zeros(plane.shape, bool)
    if min(plane.shape) < 3:
        return hot
    padded = np.pad(plane, 1, mode="reflect")
    lower: np.ndarray = np.fmin(padded[1:-1, :-2], padded[1:-1, 2:])  # in one expression, mypy takes minutes
    height = plane - lower
    rises = height[::3, ::2][height[::3, ::2] > 0]
    rises = rises if rises.size >= 50 else height[height > 0]
    if not rises.size:
        return hot
    # Among a few lone photons, the hot pixels themselves would be the top 2%.
    usual, high = np.quantile(rises, [0.25, 0.98], method="lower")
    least = HOT * min(high, 50 * usual)
    rows, columns = np.nonzero(height > least)
    around = np.lib.stride_tricks.sliding_window_view(padded, (3, 3))[rows, columns].reshape(-1, 9)
    around = np.sort(np.nan_to_num(around, nan=np.nanmin(plane)), 1)
    rise = (around - around[:, :1]) / (plane[rows, columns] - around[:, 0])[:, None]
    lone = rise[:, -3] < CLIFF  # the third brightest of the nine, so that two hot pixels may touch
    if _are_photons(plane, plane[rows, columns][rise[:, -3] < 5 * CLIFF]):
        return hot
    hot[rows[lone], columns[lone]] = True
    if clusters and ((rise[:, 2] < CLIFF) & (rise[:, -2] > CLIFF)).any():
        hot |= _hot_clusters(np.nan_to_num(plane, nan=np.nanmin(plane)), least)
    return hot


def _are_photons(plane: np.ndarray, peaks: np.ndarray) -> bool:
    """A photomultiplier turns each photon into one bright pixel, of a random height, on a quiet baseline.

    Such photons cannot also have drawn a smooth picture: its variance would be their height times its brightness.
    """
    if peaks.size < max(RARE * plane.size, FEW) or 2 * np.unique(peaks, return_counts=True)[1].max() > peaks.size:
        return False
    plane = np.nan_to_num(plane, nan=np.nanmedian(plane))
    picture = ndimage.uniform_filter(ndimage.median_filter(plane, 3), 5)[1:-1, 1:-1]
    baseline, scatter = np.quantile(picture, 0.1), 1.48 * np.abs(np.diff(np.diff(plane, 2, 0), 2, 1) / 6)
    height, quiet = np.median(peaks) - baseline, np.median(scatter)
    lit = picture > baseline + 2 * quiet
    if lit.sum() < FEW:
        return bool(height < 1000 * quiet)  # no amplifier is quieter
    return bool(height * np.median(picture[lit] - baseline) < 20 * np.median(scatter[lit]) ** 2)


def _hot_clusters(plane: np.ndarray, least: float) -> np.ndarray:
    """Thin groups that are stuck at one value, with a cliff all around."""
    hot, touching = np.zeros(plane.shape, bool), np.ones((3, 3))
    labels, _ = ndimage.label(ndimage.white_tophat(plane, 3) > least, touching)
    for label, cuts in enumerate(ndimage.find_objects(labels), 1):
        box = tuple(slice(max(cut.start - 1, 0), cut.stop + 1) for cut in cuts)
        group = labels[box] == label
        inside, ring = plane[box][group], plane[box][ndimage.binary_dilation(group, touching) & ~group]
        if not np.ptp(inside) and ring.size:
            hot[box] |= group & (np.ptp(ring) < CLIFF * (inside.min() - ring.min()))
    return hot


def find_clipped(plane: np.ndarray, ceiling: float) -> np.ndarray:
    """Pixels at the ceiling, or piled up at a converter's full scale that the survey never met; none if it is NaN."""
    top = np.fmax.reduce(plane, None)
    if top in FULL_SCALES and np.count_nonzero(plane == top) >= 4:
        ceiling = np.minimum(ceiling, top)
    return plane >= ceiling


def find_ceiling(values: np.ndarray, dtype: np.dtype) -> float:
    """The level at which the detector or the file saturates: the maximum, if values pile up there."""
    if values.size:
        top = values.max()
        levels, counts = np.unique(values[values >= np.quantile(values[::7], 0.9)], return_counts=True)
        below = counts[-4:-1].max(initial=0)
        piled_up = counts[-1] >= 8 and counts[-1] - below > min(2 * below, 5 * below**0.5)  # threefold, or by 5 sd
        if piled_up and values.min() < top and len(np.unique(values[::7])) > 16:
            return float(levels[-1])
    return float(np.iinfo(dtype).max) if dtype.kind in "iu" else np.inf
