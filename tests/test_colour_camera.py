"""Pictures from a colour camera, whose noise has the grain of fine texture."""

import imagecodecs
import numpy as np
import pytest
from colour_camera import photograph
from common import coverage, draw_lattice, psnr, rms
from scipy import ndimage

from napari_bnn_denoise import run
from napari_bnn_denoise.stacks import canvas


@pytest.fixture(scope="module")
def section(truth):
    """Two stains that absorb, as in a tissue section."""
    stains = np.dstack([truth[:160, :160], truth[96:, 96:].T]) / truth.max()
    return 235 * np.exp(-stains @ [[1.3, 1.5, 0.6], [0.2, 1.2, 0.4]])


def is_camera(result):
    return result.report.channels[0].colour_camera


@pytest.mark.parametrize("polished", [False, True])
def test_its_noise_is_found_and_removed(section, polished, random):
    noisy, mean = photograph(section, 400, random, polished=polished)
    result = run(noisy)
    assert is_camera(result)
    assert result.report.steps == 0
    assert psnr(result.denoised, mean) > psnr(noisy, mean) + 6
    glass = ndimage.maximum_filter(section[..., 1], 9) - ndimage.minimum_filter(section[..., 1], 9) < 2
    before, after = (rms(np.diff(image - mean)[glass]) for image in (noisy, result.denoised))
    assert after < 0.45 * before, "the colour blotches are gone"
    assert result.noise_variance.mean() ** 0.5 == pytest.approx(rms(noisy - mean), rel=0.2)
    assert 0.8 < coverage(result, mean) < 0.98
    assert "no sign of lost structure" in result.report.verdict


@pytest.mark.parametrize("polished", [False, True])
def test_fine_texture_in_a_clean_picture_is_kept(section, polished, random):
    grain = ndimage.gaussian_filter(random.normal(size=(160, 160, 1)), (0.7, 0.7, 0))
    scene = section * np.exp(0.3 * grain * (np.arange(160) < 100)[:, None]) * 0.8
    noisy, mean = photograph(scene, 20_000, random, polished=polished)
    assert psnr(run(noisy).denoised, mean) > psnr(noisy, mean)


@pytest.mark.parametrize(
    "palette",
    [np.eye(3), [[1, 0, 1], [0, 1, 0]], [[1, 1, 1], [0, 1, 0]], [[1, 0.6, 0.1]], [[0, 1, 1], [1, 0, 1], [1, 1, 0]]],
    ids=["separate", "magenta and green", "grey and green", "one tint", "overlapping"],
)
def test_composites_are_not_taken_for_it(truth, palette, random):
    channels = random.poisson(truth[:128, :128, None] * [1, 0.8, 0.6][: len(palette)])
    assert not is_camera(run(channels @ np.array(palette), preset="instant"))


@pytest.mark.parametrize("level", [100, 255])
def test_a_constant_patch_stays_and_leaves_the_rest_denoised(section, level, random):
    noisy, mean = photograph(section, 400, random, polished=True)
    marked = noisy.copy()
    marked[8:72, 8:72] = level
    with_patch, without = run(marked).denoised, run(noisy).denoised
    assert rms(with_patch[12:68, 12:68] - level) < 1
    for part, slack in ((np.s_[104:], 1.05), (np.s_[76:88, :72], 1.3)):
        assert rms((with_patch - mean)[part]) < slack * rms((without - mean)[part])


@pytest.mark.parametrize(("blur", "sd", "quality"), [(0.8, 40, 92), (0.5, 22, 75)])
def test_a_tinted_grey_image_saved_as_jpeg_is_still_denoised(truth, blur, sd, quality, random):
    scene, tint = 60 + 100 * truth[:160, :160, None] / truth.max(), [1, 0.6, 0.2]
    noisy = scene + ndimage.gaussian_filter(random.normal(0, sd, scene.shape), blur)
    saved = imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode((noisy * tint).round().astype(np.uint8), quality))
    result = run(saved, preset="instant")
    assert not is_camera(result)
    assert rms(result.denoised - scene * tint) < 0.6 * rms(saved - scene * tint)


def test_similar_patches_help_a_repeating_scene(random):
    noisy, mean = photograph(draw_lattice(96)[..., None] * [5, 4, 3], 100, random, polished=True)
    best, default = run(noisy, preset="best"), run(noisy)
    assert is_camera(best)
    assert psnr(best.denoised, mean) > psnr(default.denoised, mean) + 0.3


def test_other_frames_help(section, random):
    frames, means = zip(*(photograph(section[:96, :96], 300, random, polished=True) for _ in range(7)), strict=True)
    together, alone = run(np.stack(frames), "TYXS").denoised[3], run(frames[3]).denoised
    assert psnr(together, means[0]) > psnr(alone, means[0]) + 1


def test_gaps_alpha_and_tiles_change_little(section, random, monkeypatch):
    noisy, mean = photograph(section, 400, random, polished=True)
    whole = run(noisy).denoised
    flawed = np.dstack([noisy, np.full(noisy.shape[:2], 255.0)])
    flawed[20:40, 20:40, 1] = np.nan
    monkeypatch.setattr(canvas, "COLOUR_TILE", 96)
    result = run(flawed, "YXS")
    assert is_camera(result)
    np.testing.assert_array_equal(np.isnan(result.denoised), np.isnan(flawed))
    assert (result.denoised[..., 3] == 255).all()
    assert rms(result.denoised[70:, :, :3] - whole[70:]) < 0.1 * rms(whole - mean)
    in_gap = np.s_[20:40, 20:40, :3:2]
    assert rms(result.denoised[in_gap] - mean[in_gap]) < rms(noisy[in_gap] - mean[in_gap])
