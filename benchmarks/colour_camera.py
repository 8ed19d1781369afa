"""Clean colour PNGs through a simulated colour camera, which shares no code with pretraining's."""

import argparse
import itertools

import imagecodecs
import numpy as np
from common import coverage, psnr
from scipy import ndimage

from napari_bnn_denoise import run

VIVID = np.array([[1.6, -0.45, -0.15], [-0.2, 1.5, -0.3], [0, -0.5, 1.5]])
BALANCE = np.array([0.5, 1, 0.6])


def photograph(scene, photons, random, *, polished):
    """An 8-bit picture of a scene from 0 to 255, and the mean of 32 more. `photons` is the count at white.

    A `polished` one has its tints smoothed and its edges sharpened, and went through JPEG.
    """
    rows, columns = np.indices(scene.shape[:2]) % 2
    sites = np.dstack([rows + columns == 0, rows != columns, rows + columns == 2])
    light = ndimage.gaussian_filter((scene / 255) ** 2.2, (0.7, 0.7, 0)) @ np.linalg.inv(VIVID).T
    mosaic = photons * (light * BALANCE * sites).sum(2).clip(0)

    def shoot():
        counted = random.normal(random.poisson(mosaic), 1.5)[..., None] * sites / BALANCE / photons
        picture = 280 * (_demosaic(counted, sites) @ VIVID.T + 0.005).clip(0) ** (1 / 2.2) - 25
        if polished:
            grey = picture @ [[0.3], [0.59], [0.11]]
            picture = 1.5 * grey - 0.5 * _blur(grey, 1) + _blur(picture - grey, 1.2)
        picture = picture.round().clip(0, 255).astype(np.uint8)
        return (
            imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(picture, 95, subsampling="422")) if polished else picture
        )

    return shoot(), sum(shoot() / 32 for _ in range(32))


def _blur(picture, sd):
    return ndimage.gaussian_filter(picture, (sd, sd, 0))


def _demosaic(counted, sites):
    """Green from its neighbours and the others' curvature; then red and blue as differences from it."""
    ring = np.zeros((5, 5))
    ring[2, 2], ring[::4, 2], ring[2, ::4] = 4, -1, -1
    green = ndimage.convolve(counted[..., 1], np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4, mode="mirror")
    green = (green + ndimage.convolve(counted[..., ::2].sum(2), ring / 8, mode="mirror"))[..., None]
    tent = np.outer([1, 2, 1], [1, 2, 1])[..., None] / 4
    return green + ndimage.convolve((counted - green) * sites * [1, 0, 1], tent, mode="mirror")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    files, random = parser.parse_args().files, np.random.default_rng(0)
    for photons, polished in itertools.product((300, 3000, 30000), (False, True)):
        rows = []
        for file in files:
            noisy, truth = photograph(imagecodecs.imread(file)[:320, :320, :3], photons, random, polished=polished)
            result = run(noisy)
            rows.append((psnr(result.denoised, truth, 255) - psnr(noisy, truth, 255), coverage(result, truth)))
        gains, covered = np.transpose(rows)
        print(
            f"{photons} photons{', polished' * polished}: {gains.mean():+.1f} dB over raw",
            f"({gains.min():+.1f} to {gains.max():+.1f}); 90% intervals cover {covered.mean():.0%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
