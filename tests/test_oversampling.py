"""Noise that enlarging or blurring has spread over many pixels is removed at a lower resolution."""

import pickle

import numpy as np
import pytest
from common import SMOOTH, Z95, best_blur, coverage, expose, psnr, rms
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from napari_bnn_denoise import run
from napari_bnn_denoise.learning.study import Study
from napari_bnn_denoise.stacks import canvas
from napari_bnn_denoise.stacks.halving import double, halve, halved_region, halved_stack
from napari_bnn_denoise.stacks.stack import Stack


def enlarged(image, factor=4):
    return ndimage.zoom(image[:96, :96].astype(float), factor, mode="mirror")


@pytest.fixture(scope="module")
def smooth(noisy):
    return run(enlarged(noisy), preset="instant")


@given(rows=st.integers(1, 12), columns=st.integers(1, 12), axes=st.sampled_from(["TYX", "YXS", "XZY", "SYX"]))
def test_halving_undoes_doubling_in_any_layout(rows, columns, axes):
    stack = Stack(np.random.default_rng(0).random([{"Y": rows, "X": columns}.get(axis, 3) for axis in axes]), axes)
    region = stack.whole({"T": 1, "Z": 2})
    small = pickle.loads(pickle.dumps(halved_stack(stack))).read(halved_region(region))
    assert small.shape[1:] == halved_stack(stack).plane_shape
    np.testing.assert_allclose(small[:, 0, 0], stack.read(region)[:, :2, :2].mean((1, 2)))
    np.testing.assert_allclose(halve(double(small)), small)


def test_doubling_restores_a_polynomial():
    rows, columns = np.mgrid[:24, :20] / 10
    surface = rows**4 - 3 * rows * columns**2 + columns
    np.testing.assert_allclose(double(halve(surface))[4:-4, 4:-4], surface[4:-4, 4:-4], atol=1e-10)


@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize("kind", SMOOTH)
def test_smooth_noise_is_found_and_removed(kind, rounded, truth, random):
    image, scene = 4 * np.array(expose(truth, kind, random))
    result = run(image.round() if rounded else image, steps=10)
    assert psnr(result.denoised, scene) > best_blur(image, scene) + 0.5
    assert 0.8 < coverage(result, scene) < 0.98
    dim = scene < np.median(scene)  # in bright spots, some of such noise passes for their shape
    assert result.noise_variance[dim].mean() ** 0.5 == pytest.approx(rms((image - scene)[dim]), rel=0.2)
    assert "bins of 2 × 2" in str(result.report)
    assert "smooth, as after enlarging" in result.report.verdict


@pytest.mark.parametrize("side", [8, 32])
def test_regions_of_smooth_noise_get_honest_errors(side, smooth, truth):
    rows, columns = np.indices(smooth.denoised.shape) // side
    labels = 1 + rows * 100 + columns
    table = smooth.measure(labels)
    means = ndimage.mean(enlarged(truth), labels, table["label"])
    for kind in ("mean", "raw_mean"):
        assert 0.87 < np.mean(np.abs(table[kind] - means) < Z95 * table[f"{kind}_std"]) < 0.995


def test_labels_gaps_padding_and_tiles_survive_halving(smooth, noisy, monkeypatch):
    image, sigma = 1000 + enlarged(noisy)[:-3, :-1], smooth.report.channels[0].sigma
    image[:, :21], image[101:110, 101:110], image[41, 61:140], image[250, 250] = 0, np.nan, 1150, 4000
    monkeypatch.setattr(canvas, "TILE", 128)
    result = run(image, preset="instant")
    np.testing.assert_array_equal(np.isnan(result.denoised), np.isnan(image))
    np.testing.assert_array_equal(np.isnan(result.uncertainty), np.isnan(image))
    assert not result.denoised[:, :21].any()
    assert rms(result.denoised[40:43, 65:135] - image[40:43, 65:135]) < 2 * sigma
    change = result.denoised - 1000 - smooth.denoised[:-3, :-1]
    assert rms(change[200:360, 80:360]) < 0.1 * sigma
    assert rms(change[:360, 21:29]) < 0.3 * sigma


@pytest.mark.parametrize(("factor", "order"), [(3, 3), (4, 1), (5, 3), (6, 3), (7, 3), (8, 1)])
def test_odd_and_large_enlargements_are_denoised(factor, order, noisy, truth):
    image, scene = (
        ndimage.zoom(1.0 * item[20:68, 20:68], factor, order=order, mode="mirror") for item in (noisy, truth)
    )
    assert rms(run(image, preset="instant").denoised - scene) < 0.5 * rms(image - scene)


def test_a_green_picture_is_halved_and_its_saturation_is_counted(noisy):
    green = enlarged(noisy)
    green = (255 * green / np.percentile(green, 99.97)).round().clip(0, 255).astype(np.uint8)
    result = run(np.dstack([0 * green, green, 0 * green]), preset="instant")
    assert result.report.channels[1].binning == 2
    assert result.measure(green == 255)["saturated"][1] == np.sum(green == 255)


def test_the_channel_that_learns_most_sets_the_trust_of_a_halved_stack(noisy, monkeypatch):
    monkeypatch.setattr(Study, "_best_trust", lambda _, channel, __: float(channel.place["C"] == 0))
    result = run(np.stack([enlarged(noisy)[:200, :200]] * 3), "CYX", steps=1)
    assert [(channel.binning, channel.trust) for channel in result.report.channels] == [(2, 1), (2, 0), (2, 0)]


def test_smooth_frames_inform_each_other(smooth, truth, random):
    frames = np.stack([enlarged(random.poisson(truth), 3) for _ in range(5)])
    frames[0] = np.pad(frames[0, :3, :3], (140, 145))  # all but blank
    result = run(frames, "TYX", preset="instant")
    assert result.report.channels[0].binning == 2
    assert rms(result.denoised[1:] - enlarged(truth, 3)) < 0.85 * rms(smooth.denoised - enlarged(truth))


@pytest.mark.parametrize(("sigma", "light"), [(0.05, 300), (0, 0)])
def test_a_smooth_grain_is_kept_over_white_noise_or_if_it_is_the_whole_picture(sigma, light, random):
    grain = ndimage.gaussian_filter(random.normal(size=(192, 192)), 2)
    scene = 10 * grain / grain.std() + np.linspace(0, light, 192)
    result = run(random.normal(scene, sigma), preset="instant")
    assert result.report.channels[0].binning == 1
    assert rms(result.denoised - scene) < 0.3


def test_the_paper_preset_sees_every_pixel(noisy, short_presets):
    assert run(enlarged(noisy)[:128, :128], preset="paper", steps=1).report.channels[0].binning == 1
