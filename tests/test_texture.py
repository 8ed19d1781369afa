"""Fine detail must not be taken for noise, nor uneven noise for detail."""

import numpy as np
import pytest
from common import draw_lattice, draw_spots, psnr, rms
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from napari_bnn_denoise import run
from napari_bnn_denoise.learning.study import Study
from napari_bnn_denoise.model import twins
from napari_bnn_denoise.sampling import sampler
from napari_bnn_denoise.stacks import canvas
from napari_bnn_denoise.survey.noise import fit_noise_limit


def quick(image, axes=None):
    return run(image, axes, preset="instant")


@pytest.mark.parametrize("grain", [0.55, 0.8])
def test_fine_texture_at_low_noise_is_told_from_noise(grain, random):
    grains = random.normal(size=(256, 256))
    scene = 100 * ndimage.gaussian_filter(grains, grain) * (ndimage.gaussian_filter(grains.T, 15) > 0)
    result = quick(random.normal(scene, 3))
    assert rms(result.denoised - scene) < 3  # the texture's own RMS is over 20
    assert np.median(result.noise_variance) ** 0.5 == pytest.approx(3, rel=0.25)


@pytest.mark.parametrize("grain", [1.1, 1.5])
def test_grain_that_fills_the_field_is_kept_and_blurred_noise_is_not(grain, random):
    field = ndimage.gaussian_filter(random.normal(size=(192, 192)), grain)
    scene = 20 * field / field.std()
    assert rms(quick(random.normal(scene)).denoised - scene) < 1
    assert grain > 1.1 or rms(quick(scene.round()).denoised) < 0.5 * 20


@pytest.mark.parametrize(("sd", "count"), [(0.6, 60), (0.8, 60), (0.8, 450), (1.3, 450)])
@pytest.mark.parametrize("photons", [2000, 200_000])
def test_a_crowd_of_bright_spots_is_not_noise(sd, count, photons, random):
    scene = 100 + photons * draw_spots((128, 128), random.uniform(0, 128, (count, 2)), sd)
    noisy = random.poisson(scene)
    assert psnr(quick(noisy).denoised, scene) > psnr(noisy, scene) - 0.5


@given(gain=st.floats(0, 50), floor=st.floats(1, 100), textured=st.floats(0, 0.8))
def test_the_noise_limit_follows_the_underside_of_the_points(gain, floor, textured):
    random = np.random.default_rng(0)
    brightness = random.uniform(0, 100, 4000)
    noise = gain * brightness + floor
    measured = noise * np.where(random.random(4000) < textured, random.uniform(1, 20, 4000), 1)
    levels = np.array([20, 50, 90, 1000])
    ratios = fit_noise_limit(brightness, measured).at(levels) / (gain * levels + floor)
    np.testing.assert_allclose(ratios[:3], 1, atol=0.25)
    assert ratios[3] > 0.9, "rare bright places may be as noisy as the line allows"


def test_noise_that_varies_across_a_textured_field_is_believed(truth, random):
    sigma = np.where(np.arange(256) < 128, 1.0, 4.0) * np.ones((256, 1))
    found = quick(random.normal(3 * truth, sigma)).noise_variance ** 0.5 / sigma
    assert np.quantile(found[:, 144:], 0.1) > 0.8


@pytest.mark.parametrize("uneven", ["mosaic", "gain ramp"])
def test_dense_tissue_may_be_noisier_in_some_tiles_or_planes(uneven, random):
    tissue = 1000 * np.exp(2 * ndimage.gaussian_filter(random.normal(size=(4, 128, 128)), (0, 2, 2)))
    exposure = np.ones_like(tissue)
    dim = np.s_[..., 64:] if uneven == "mosaic" else np.s_[2:]
    exposure[dim] = 1 / 8
    result = quick(random.poisson(tissue * exposure) / exposure, "ZYX")
    assert np.median((result.noise_variance * exposure / tissue)[dim]) == pytest.approx(1, abs=0.2)


def test_noisier_planes_do_not_cost_a_quiet_one_its_fine_texture(random):
    grains = random.normal(size=(4, 160, 160))
    scene = 50 * ndimage.gaussian_filter(grains, (0, 0.6, 0.6)) * (ndimage.gaussian_filter(grains, (0, 12, 12)) > 0)
    noisy = random.normal(scene, np.array([2, 2, 8, 16])[:, None, None])
    assert rms(quick(noisy, "ZYX").denoised[0] - scene[0]) < 1.1 * rms(quick(noisy[0]).denoised - scene[0])


@pytest.mark.parametrize("turns", range(4))
def test_an_odd_row_at_the_edge_is_kept(turns, random):
    scene = np.zeros((90, 300))
    scene[0] = -0.8
    result = quick(random.normal(np.rot90(scene, turns)))
    rows = np.rot90(result.denoised, -turns).mean(1)
    assert rows[0] == pytest.approx(-0.8, abs=0.22)
    assert np.abs(rows[1:]).max() < 0.15


@pytest.mark.parametrize("shape", [(16, 16), (32, 32), (4, 128)])
def test_the_edges_of_a_small_image_are_denoised_too(shape, random):
    assert np.mean([rms(quick(random.normal(size=shape)).denoised[:, [0, -1]]) for _ in range(8)]) < 0.2


def test_a_constant_patch_does_not_set_the_noise_of_the_rest(truth, random):
    noisy = random.normal(10 * truth, 4)
    marked = noisy.copy()
    marked[20:100, 20:180] = np.median(noisy)
    with_patch, without = quick(marked), quick(noisy)
    errors = [rms((result.denoised - 10 * truth)[128:]) for result in (with_patch, without)]
    assert errors[0] < 1.03 * errors[1]
    assert with_patch.noise_variance[128:].mean() == pytest.approx(16, rel=0.15)


def test_similar_patches_help_repeating_structure_in_any_tiling(random, monkeypatch):
    scene = draw_lattice(192)
    noisy = random.poisson(scene)
    whole = run(noisy, preset="best", steps=0)
    assert psnr(whole.denoised, scene) > psnr(run(noisy, steps=0).denoised, scene) + 1
    assert "similar patches" in whole.report.methods
    monkeypatch.setattr(canvas, "TILE", 96)
    assert rms(run(noisy, preset="best", steps=0).denoised - whole.denoised) < 0.2 * rms(whole.denoised - scene)


def test_similar_patches_stay_out_of_correlated_noise(random):
    noisy = draw_lattice(96) + ndimage.gaussian_filter(random.normal(0, 10, (96, 96)), 0.8)
    assert run(noisy, preset="best", steps=0).report.channels[0].similar_patches == 0


def test_a_blank_row_beside_a_busy_one_stays_flat(random):
    scene = 8 * ndimage.gaussian_filter(random.normal(size=(64, 512)), 2)
    scene[0] = -2
    assert rms(quick(random.normal(scene)).denoised[0] + 2) < 0.33


def test_a_spot_on_a_blank_row_is_kept(random, monkeypatch):
    scene = 8 * ndimage.gaussian_filter(random.normal(size=(64, 512)), 2)
    scene[0] = -2
    scene[0, 250:254] += 8
    noisy = random.normal(scene)
    height = quick(noisy).denoised[0, 250:254].mean() + 2
    monkeypatch.setattr(sampler, "restore_edges", lambda _, mean, *__: mean)
    assert height > 0.85 * (quick(noisy).denoised[0, 250:254].mean() + 2)


def test_half_the_resolution_shows_wide_and_faint_waves(random, monkeypatch):
    rows, columns = np.mgrid[:160, :160]
    scene = 0.25 * np.sin(0.35 * rows + 0.1 * columns)
    noisy = random.normal(scene)
    monkeypatch.setattr(Study, "twins", lambda *_: 1.0)
    both = run(noisy, preset="best", steps=0).denoised
    monkeypatch.setattr(twins, "SMALLEST_HALVED", 999)
    assert psnr(both, scene) > psnr(run(noisy, preset="best", steps=0).denoised, scene) + 0.3
