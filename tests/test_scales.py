"""Shrunken planes add what lies beyond the networks' reach, and must take no detail away."""

import pytest
from common import best_blur, draw_spots, expose, psnr, spot_grid
from scipy import ndimage

from napari_bnn_denoise import run
from napari_bnn_denoise.sampling import sampler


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
    near, far = (ndimage.gaussian_filter(random.normal(size=truth.shape), sd) for sd in (0.7, 2))
    scene = ndimage.gaussian_filter(truth, 3)
    blended, plain = with_and_without(scene + scene.std() * (near / near.std() + 0.35 * far / far.std()))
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
