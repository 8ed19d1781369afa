"""Shrunken planes add what lies beyond the networks' reach, and must take no detail away."""

import numpy as np
import pytest
from common import best_blur, draw_spots, expose, psnr, rms, spot_grid
from scipy import ndimage

from napari_bnn_denoise import run
from napari_bnn_denoise.sampling import sampler


def add_spread_noise(scene, tail, random):
    near, far = (ndimage.gaussian_filter(random.normal(size=scene.shape), sd) for sd in (0.7, 2))
    return scene + scene.std() * (near / near.std() + tail * far / far.std())


@pytest.fixture
def with_and_without(monkeypatch):
    def denoise(noisy):
        blended = run(noisy, preset="instant").denoised
        monkeypatch.setattr(sampler, "blend_scales", lambda vdn, channel, window, mean, *_: mean)
        return blended, run(noisy, preset="instant").denoised

    return denoise


def test_sparse_photons_add_up_to_wide_structure(truth, with_and_without, random):
    wide = ndimage.gaussian_filter(truth, 6)
    scene = 0.01 * wide / wide.mean()
    noisy = random.poisson(scene)
    blended, plain = with_and_without(noisy)
    assert psnr(blended, scene) > max(psnr(plain, scene) + 1, best_blur(noisy, scene) - 1)
    assert blended.mean() == pytest.approx(noisy.mean(), rel=0.005)


def test_noise_with_a_long_reach_is_removed(truth, with_and_without, random):
    scene = ndimage.gaussian_filter(truth, 3)
    blended, plain = with_and_without(add_spread_noise(scene, 0.35, random))
    assert psnr(blended, scene) > psnr(plain, scene) + 0.2


@pytest.mark.parametrize(
    ("kind", "background", "height"),
    [("white", 20, 5), ("white", 20, 10), ("white", 20, 15), ("white", 0.02, 0.5), ("demosaiced", 20, 12)],
)
def test_faint_spots_keep_what_flux_they_had(kind, background, height, with_and_without, random):
    pattern = draw_spots((256, 256), spot_grid(256, 32, random), 1.5)
    noisy, scene = expose(background + height * pattern, kind, random, read_noise=0.02)
    blended, plain, whole = (
        (image[pattern > 0.01] - image[pattern < 1e-3].mean()).sum() for image in (*with_and_without(noisy), scene)
    )
    assert blended > plain - (0.03 if kind == "white" else 0.06) * whole


@pytest.mark.parametrize("tail", [0, 0.35])
def test_regions_get_honest_errors_whether_or_not_noise_has_a_long_reach(tail, truth, random):
    scene = np.tile(ndimage.gaussian_filter(truth, 3), (2, 2))
    noisy = add_spread_noise(scene, tail, random)
    rows, columns = np.indices(scene.shape) // 16
    labels = 1 + rows * 100 + columns
    table = run(noisy, preset="instant").measure(labels)
    misses = table["raw_mean"] - ndimage.mean(scene, labels, table["label"])
    assert rms(misses / table["raw_mean_std"]) == pytest.approx(1, abs=0.2)
