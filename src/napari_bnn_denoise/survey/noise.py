"""A channel's noise in a few numbers: its variance against brightness, and its autocorrelation."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..model.networks import LAGS

BINS, LIMIT_BINS = 16, 12
QUIETEST = 0.05  # of the places of one brightness


class NoiseLine(NamedTuple):
    """variance = gain · brightness + intercept, and the points that it was fitted to."""

    gain: float = 0.0
    intercept: float = 0.0
    brightness: tuple[float, ...] = ()
    variance: tuple[float, ...] = ()

    def at(self, brightness: np.ndarray) -> np.ndarray:
        return np.maximum(self.gain * brightness + self.intercept, 0.5 * min(self.variance, default=0))

    @property
    def misfit(self) -> float:
        """The typical relative distance of the points from the line."""
        return (
            float(np.median(np.abs(self.at(np.array(self.brightness)) / self.variance - 1))) if self.variance else 0.0
        )


def fit_noise_line(planes: list[np.ndarray], variances: list[np.ndarray]) -> NoiseLine:
    """Fit S-Net's maps against the planes, blurred as the maps are. NaN pixels stay out."""
    levels, noises = [], []
    for plane, variance in zip(planes, variances, strict=True):
        missing = np.isnan(plane)
        clear = ndimage.uniform_filter(missing.astype(np.float32), 7)[::3, ::3] < 1e-3
        levels.append(ndimage.uniform_filter(np.where(missing, 0, plane), 7)[::3, ::3][clear])
        noises.append(variance[::3, ::3][clear])
    level, noise = np.concatenate(levels), np.concatenate(noises)
    if level.size < 4 * BINS:
        return NoiseLine()
    # A label burnt into the picture has no noise, which nothing brighter than the darkest places can claim.
    dark = level <= np.quantile(level, 0.1)
    real = dark | (noise >= 0.05 * np.median(noise[dark]))
    level, noise = level[real], noise[real]
    bins = _bins(level, BINS, 2)
    x, y = (np.array([item[pixels].mean() for pixels in bins]) for item in (level, noise))
    if np.ptp(x) == 0 or y.min() <= 0:
        return NoiseLine()
    weights = np.array([pixels.size for pixels in bins]) ** 0.25 / y
    line = np.polynomial.Polynomial.fit(x, y, 1, w=weights)
    gain = float(line.deriv()(0))
    return NoiseLine(gain, float(line(0)), tuple(x.tolist()), tuple(y.tolist()))


class NoiseLimit(NamedTuple):
    """The most variance that is taken for noise, at some levels of brightness."""

    brightness: np.ndarray = np.zeros(1)
    variance: np.ndarray = np.full(1, np.inf)

    def at(self, brightness: np.ndarray) -> np.ndarray:
        """Beyond the last level, it grows as fast as it could: as if the first were black."""
        beyond = (brightness - self.brightness[0]) / (np.ptp(self.brightness) or np.inf)
        return np.interp(brightness, self.brightness, self.variance) * np.maximum(beyond, 1)

    def times(self, factor: float) -> "NoiseLimit":
        return self._replace(variance=factor * self.variance)


def fit_noise_limit(brightness: np.ndarray, variance: np.ndarray) -> NoiseLimit:
    """A line along the underside of the points."""
    if brightness.size < 10 * LIMIT_BINS or np.ptp(brightness) == 0:
        return NoiseLimit()
    bins, logs = _bins(brightness, LIMIT_BINS, 1.5), np.log(variance)
    x, low = np.array([np.median(brightness[places]) for places in bins]), np.zeros(len(bins))
    if np.ptp(x) == 0:
        return NoiseLimit()
    for _ in range(2):  # the second time without the slope within each bin
        scatter = logs - np.interp(brightness, x, low)
        low += [np.quantile(scatter[places], QUIETEST) for places in bins]
    y = line = np.exp(low)
    # Levels at which every place has texture lie above the line, and count less.
    for _ in range(8):
        weights = np.where(y > line, 0.15, 1) / line / np.sqrt(0.1 + np.abs(y / line - 1))
        line = np.maximum(np.polynomial.Polynomial.fit(x, y, 1, w=weights)(x), y.min())
    # A gamma or a saturating detector bends the truth away from any line.
    return NoiseLimit(x, np.maximum(line, 0.3 * y))


def _bins(brightness: np.ndarray, count: int, narrowing: float) -> list[np.ndarray]:
    """Indices by brightness. The brightest bins are narrower, because a sparse stain fills only those."""
    edges = (brightness.size * (1 - np.linspace(1, 0, count + 1)[1:-1] ** narrowing)).astype(int)
    return [places for places in np.split(np.argsort(brightness, kind="stable"), np.unique(edges)) if places.size]


def noise_kernel(correlation: np.ndarray) -> np.ndarray:
    """The 7 × 7 autocorrelation of one colour's noise; lags that were not measured are products."""
    at = dict(zip(LAGS, correlation.tolist(), strict=True)) | {(0, 0): 1.0}
    steps = np.abs(np.arange(-3, 4)).tolist()
    return np.array([[at.get((row, column), at[row, 0] * at[0, column]) for column in steps] for row in steps])


def shared_area(correlation: np.ndarray) -> float:
    """The number of pixels that share their noise, in effect."""
    return max(float(noise_kernel(correlation).sum()), 1.0)
