"""Raw pixels without their defects and stripes, on a scale that float32 holds exactly enough."""

from typing import NamedTuple

import numpy as np

from .defects import find_clipped, find_hot_pixels, find_padding
from .stripes import remove_stripes


class Cleaned(NamedTuple):
    """(colours, rows, columns) arrays."""

    values: np.ndarray  # float32, less `offset` and over `unit`; NaN wherever there is no measurement
    offset: np.ndarray
    unit: float
    padding: np.ndarray
    padding_value: np.ndarray
    hot: np.ndarray
    clipped: np.ndarray
    stripes_left: np.ndarray  # a variance for each colour, in the image's units

    @property
    def flags(self) -> dict[str, np.ndarray]:
        invalid = np.isnan(self.values) & ~self.padding & ~self.hot
        return {"invalid": invalid, "padding": self.padding, "hot": self.hot, "clipped": self.clipped}


def without_defects(raw: np.ndarray) -> np.ndarray:
    """With NaN for padding and for hot and dead pixels."""
    return np.where(np.isnan(clean(raw).values), np.nan, raw)


def clean(raw: np.ndarray, stripes: np.ndarray | None = None, ceiling: np.ndarray | None = None) -> Cleaned:
    """For each colour, `stripes` holds the variance of row and column offsets, and `ceiling` its saturation."""
    limits = np.full(len(raw), np.inf) if ceiling is None else ceiling
    clipped = np.stack([find_clipped(plane, limit) for plane, limit in zip(raw, limits, strict=True)])
    padding = np.stack([find_padding(plane) for plane in raw])
    padding_value = np.array([plane.flat[mask.argmax()] for plane, mask in zip(raw, padding, strict=True)])
    values = np.where(padding, np.nan, raw)
    hot = np.stack([find_hot_pixels(plane) for plane in values])
    values[hot] = np.nan
    samples = [plane[~np.isnan(plane)] for plane in values]
    offset = np.array([sample.mean() if sample.size else 0 for sample in samples])[:, None, None]
    unit = max(np.ptp(sample) / 100 if sample.size else 0 for sample in samples) or 1.0
    values = (values - offset) / unit
    left = np.zeros(len(raw))
    for colour, axis in np.argwhere(stripes if stripes is not None else []):
        assert stripes is not None
        plane = values[colour].T if axis else values[colour]
        left[colour] += remove_stripes(plane, stripes[colour, axis] / unit**2) * unit**2
    flags = padding, padding_value[:, None, None], hot, clipped & ~hot
    return Cleaned(values.astype(np.float32), offset, float(unit), *flags, left[:, None, None])
