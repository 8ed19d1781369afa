"""The peers, from their installed packages: `python peers.py METHOD IN.npz OUT.npz`.

CAREamics pins an older torch, so this file runs in an environment of its own and imports nothing of ours.
"""

import importlib.util
import multiprocessing
import sys
import tempfile
import time
from unittest.mock import MagicMock

import numpy as np
from scipy import ndimage

np.trapz = np.trapezoid  # noqa: NPY201  (bm3d still calls it)


def tuned_bm3d(noisy, truth):
    """BM3D with help that no user has. Returns the estimate and the seconds for one strength.

    The truth gives the noise's line against brightness, its spectrum, an unbiased inverse of the
    variance-stabilising transform, and the best of three strengths.
    """
    import bm3d

    rank = ndimage.gaussian_filter(truth, 1).ravel().argsort().argsort().reshape(truth.shape)
    bins, index = rank * 20 // truth.size, np.arange(20)
    levels, variances = ndimage.mean(truth, bins, index), ndimage.variance(noisy - truth, bins, index)
    slope, base = np.polyfit(levels, variances, 1, w=1 / variances)
    slope = max(slope, variances.mean() / np.ptp(levels) / 1000)
    base = max(base, variances.min() / 5 - slope * levels.min())
    grid = np.linspace(truth.min(), truth.max(), 256)
    even, even_truth, even_grid = (
        2 * np.sqrt((item / slope + base / slope**2 + 0.375).clip(0)) for item in (noisy, truth, grid)
    )
    bias = np.polynomial.Polynomial.fit(even_truth.ravel(), even.ravel(), 3)

    noise = even - bias(even_truth)
    lags = np.fft.irfft2(np.abs(np.fft.rfft2(noise - noise.mean())) ** 2, noise.shape)
    lags[4:-3], lags[:, 4:-3] = 0, 0
    power = np.fft.fft2(lags).real
    power = power.clip(power.mean() / 1000)
    began = time.perf_counter()
    tries = [
        np.interp(bm3d.bm3d(even, power * strength**2), np.maximum.accumulate(bias(even_grid)), grid)
        for strength in (1, 1.15, 1.35)
    ]
    return min(tries, key=lambda estimate: np.mean((estimate - truth) ** 2)), (time.perf_counter() - began) / 3


def plain_bm3d(noisy, truth):
    """BM3D or colour BM3D, told the level of white Gaussian noise."""
    import bm3d

    began = time.perf_counter()
    return (bm3d.bm3d_rgb if noisy.ndim == 3 else bm3d.bm3d)(noisy, np.std(noisy - truth)), time.perf_counter() - began


def careamics(noisy, epochs):
    """Noise2Void on the one image. Importing is not timed."""
    importlib.import_module("lightning")
    multiprocessing.set_start_method("fork")  # its workers inherit the imports, and the stand-in below
    if not importlib.util.find_spec("torchvision"):  # CAREamics imports it, but Noise2Void does not use it
        sys.modules |= {
            f"torchvision{part}": MagicMock(__version__="0") for part in ("", ".transforms", ".transforms.functional")
        }
    from careamics import CAREamist
    from careamics.config.factories import create_n2v_config

    began, image = time.perf_counter(), noisy.astype(np.float32)
    settings = {"data_type": "array", "axes": "YX", "patch_size": [64, 64], "batch_size": 16, "num_epochs": epochs}
    with tempfile.TemporaryDirectory() as folder:
        model = CAREamist(
            create_n2v_config(experiment_name="benchmark", **settings), work_dir=folder, enable_progress_bar=False
        )
        model.train(train_data=image)
        return model.predict(image)[0][0].squeeze(), time.perf_counter() - began


METHODS = {
    "bm3d": tuned_bm3d,
    "bm3d-plain": plain_bm3d,
    "careamics": lambda noisy, _: careamics(noisy, 30),
    "careamics-long": lambda noisy, _: careamics(noisy, 150),
}

if __name__ == "__main__":
    method, source, target = sys.argv[1:]
    with np.load(source) as arrays:
        estimate, seconds = METHODS[method](arrays["noisy"].astype(float), arrays["truth"])
    np.savez(target, estimate=estimate, seconds=seconds)
