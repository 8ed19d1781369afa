"""Offsets of whole rows. For columns, pass the transposed plane.

They are removed before the networks see a plane: a row shares its offset over a longer distance
than any mask hides, so learning would take it for structure.
"""

import numpy as np
from scipy import fft, ndimage

SHORTEST = 48  # rows shorter than this cannot be told from structure
PARTS = 4
OUTLYING = 6  # times the median step between rows, which is 4 standard deviations


def _steps(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Differences between rows, and weights that favour places without structure."""
    steps = np.diff(plane, axis=0)
    known = ~np.isnan(steps)
    steps = np.where(known, steps, 0)
    power = steps**2
    local = ndimage.uniform_filter(power, (9, 15))
    return steps, known / (local + 0.05 * power.mean() + 1e-30)


def _profile(steps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The cosine spectrum of the rows' offsets.

    Stripes shift every row. A step that stands out from the others is a line or an edge of the picture.
    """
    rises = (steps * weights).sum(1) / (weights.sum(1) + 1e-30)
    measured = np.abs(rises[weights.any(1)])
    rises[np.abs(rises) > OUTLYING * (np.median(measured) if measured.size else 0)] = 0
    return fft.dct(np.concatenate([[0], rises.cumsum()]), norm="ortho")


def stripe_variance(plane: np.ndarray) -> float:
    """The variance of the rows' offsets, or 0 unless all parts of the rows agree on them.

    Only the finer half of the spectrum is used, and by its median, so that edges and gratings
    along the rows do not count.
    """
    if min(plane.shape) < SHORTEST:
        return 0.0
    parts = zip(*(np.array_split(item, PARTS, 1) for item in _steps(plane)), strict=True)
    spectra = np.array([_profile(*part)[len(plane) // 2 :] for part in parts])

    def power(spectrum: np.ndarray) -> float:
        return float(np.median(spectrum**2) / 0.455)

    pairs = [(spectra[first], spectra[second]) for first, second in ((0, 2), (1, 3), (0, 3))]
    shared = [(power(a + b) - power(a - b)) / 4 for a, b in pairs]
    agreement = np.mean([np.sign(a * b).mean() for a, b in pairs]) * np.sqrt(3 * spectra.shape[1])
    return max(float(np.median(shared)), 0.0) if agreement > 5 else 0.0


def remove_stripes(plane: np.ndarray, variance: float) -> float:
    """Subtract a Wiener estimate of the offsets in place. Returns the variance that stays."""
    if min(plane.shape) < SHORTEST:
        return variance
    spectrum = _profile(*_steps(plane))
    power = np.maximum(ndimage.uniform_filter1d(spectrum**2, 15), spectrum**2 / 6)
    gain = variance / np.maximum(power, variance)
    gain[power < 2 * variance] = gain[len(gain) // 2 :].mean()
    gain[0] = 0
    plane -= fft.idct(spectrum * gain, norm="ortho")[:, None]
    return variance * float(np.mean(1 - gain))
