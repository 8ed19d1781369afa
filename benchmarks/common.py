"""Measures and simulated noise that the benchmarks and the tests share."""

from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage

Z90, Z95 = 1.645, 1.960
CORRELATED = ("scanner", "registered", "turned", "warped", "blurred", "demosaiced", "row stripes", "column stripes")
SMOOTH = ("enlarged", "widely blurred")


def psnr(estimate, truth, peak=None):
    """In dB. The peak is the truth's range unless given."""
    return float(20 * np.log10(peak or np.ptp(truth)) - 10 * np.log10(np.mean((estimate - truth) ** 2)))


def rms(values):
    return float(np.sqrt(np.mean(np.square(values, dtype=float))))


def coverage(result, truth):
    return float(np.mean(np.abs(result.denoised - truth) <= Z90 * result.uncertainty))


def best_blur(noisy, truth):
    """The PSNR of the Gaussian blur that the truth picks."""
    return max(psnr(ndimage.gaussian_filter(noisy.astype(float), sd), truth) for sd in np.geomspace(0.4, 12, 22))


def read_pairs(folder, names=()):
    """Yield (name, noisy, truth). A reference is fitted by a straight line to its noisy image's scale."""
    for file in sorted(Path(folder, "noisy").glob("*.tif")):
        if not names or file.stem in names:
            noisy, reference = tifffile.imread(file), tifffile.imread(Path(folder, "reference", file.name))
            line = np.polynomial.Polynomial.fit(reference.ravel().astype(float), noisy.ravel().astype(float), 1)
            yield file.stem, noisy, line(reference.astype(float))


def exact_truths(folder):
    """Yield (name, scene): lightly smoothed references, from 0.02 to about 1."""
    for name, _, reference in read_pairs(folder):
        smooth = ndimage.gaussian_filter(reference, 1)
        low, high = np.percentile(smooth, [0.1, 99.9])
        yield name, 0.02 + np.maximum(smooth - low, 0) / (high - low)


def expose(photons, kind, random, read_noise=0.5):
    """A noisy image, and what it would be on average. `kind` is "white" or one of CORRELATED or SMOOTH."""
    noisy = random.poisson(photons) + random.normal(0, read_noise, photons.shape)
    if kind.endswith("stripes"):
        shape = (len(photons), 1) if kind == "row stripes" else (1, photons.shape[1])
        return noisy + random.normal(0, 0.5 * rms(noisy - photons), shape), photons
    places = np.indices(photons.shape)
    sites = places.sum(0) % 2 * 2.0
    spread = {
        "white": lambda image: image,
        "scanner": lambda image: ndimage.convolve1d(image, [0.62, 0.28, 0.1], 1),
        "registered": lambda image: ndimage.shift(image, (0.4, 0.3), order=1, mode="nearest"),
        "turned": lambda image: ndimage.rotate(image, 3, reshape=False, order=1, mode="mirror"),
        "warped": lambda image: ndimage.map_coordinates(
            image, places + 3 * np.sin(places[::-1] / 40), order=1, mode="mirror"
        ),
        "blurred": lambda image: ndimage.gaussian_filter(image, 0.8),
        "widely blurred": lambda image: ndimage.gaussian_filter(image, 1.5),
        "enlarged": lambda image: ndimage.map_coordinates(image, (places + 1.5 * len(image)) / 4, mode="mirror"),
        "demosaiced": lambda image: ndimage.convolve(
            image * sites, np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 8, mode="mirror"
        ),
    }[kind]
    return spread(noisy), spread(photons)


def draw_spots(shape, centres, sd):
    """Gaussian spots of height 1."""
    rows, columns = (
        np.exp(-0.5 * ((np.arange(size) - np.asarray(centres)[:, [axis]]) / sd) ** 2) for axis, size in enumerate(shape)
    )
    return rows.T @ columns


def spot_grid(side, pitch, random):
    corners = np.mgrid[pitch // 2 : side : pitch, pitch // 2 : side : pitch].reshape(2, -1).T
    return corners + random.uniform(-3, 3, corners.shape)


def draw_lattice(side):
    """A repeating pattern, of a kind that pretraining never draws, in photons."""
    rows, columns = np.mgrid[:side, :side]
    holes = np.cos(0.7 * rows + 0.2 * columns) + np.cos(0.65 * columns - 0.25 * rows) > 0.6
    return ndimage.gaussian_filter(20 + 15.0 * holes, 0.8)
