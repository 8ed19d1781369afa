import json

import numpy as np
import pandas as pd
import pytest
from common import Z95, coverage, draw_lattice, draw_spots, expose, psnr, rms, spot_grid
from scipy import ndimage
from trust import roc_area, squares

from napari_bnn_denoise import run, samples


@pytest.mark.parametrize(("scale", "kind"), [(0.15, "white"), (1, "scanner"), (1, "registered"), (10, "white")])
def test_intervals_cover_and_the_gain_is_estimated(truth, scale, kind, random):
    noisy, expected = expose(scale * truth, kind, random)
    result = run(noisy, preset="instant")
    assert 0.82 < coverage(result, expected) < 0.98  # this scene's background is flatter than any real one
    assert result.report.estimated_gain_db == pytest.approx(
        psnr(result.denoised, expected) - psnr(noisy, expected), abs=1.5
    )
    assert result.denoised.mean() == pytest.approx(noisy.mean(), rel=0.01)


def test_noise_map_and_camera_gain(truth):
    result = run(samples.record(truth), preset="instant")
    sigma = np.sqrt(samples.GAIN**2 * truth + samples.READ_NOISE**2)
    assert np.median(np.abs(np.sqrt(result.noise_variance) / sigma - 1)) < 0.07
    (found,) = result.report.channels
    assert found.gain == pytest.approx(samples.GAIN, rel=0.1)
    assert -found.intercept / found.gain == pytest.approx(samples.OFFSET - samples.READ_NOISE**2 / samples.GAIN, abs=4)


def test_noise_that_varies_over_the_image_is_mapped(truth, random):
    sigma = 3 + 2 * np.sin(np.arange(256) / 30)[:, None] * np.ones(256)
    result = run(random.normal(truth, sigma), preset="instant")
    assert np.median(np.abs(np.sqrt(result.noise_variance) / sigma - 1)) < 0.07
    assert result.report.channels[0].noise_kind == "uneven"


def test_correlation_is_reported_by_axis(truth, random):
    (found,) = run(expose(truth, "scanner", random)[0], preset="instant").report.channels
    assert (found.correlation_x, found.correlation_y) == pytest.approx((0.43, 0), abs=0.08)


def test_pure_noise_comes_out_flat_also_beside_texture(truth, random):
    result = run(random.normal(truth / 3 * (np.arange(256) < 128)), steps=40)
    assert rms(result.denoised[:, 144:]) < 0.1


def test_spots_keep_their_flux(random):
    pattern = draw_spots((384, 384), spot_grid(384, 32, random), 1.5)
    noisy = random.poisson(20 + 30 * pattern)
    denoised, apertures = run(noisy, preset="instant").denoised, pattern > 0.01
    assert (denoised[apertures] - 20).sum() == pytest.approx((noisy[apertures] - 20).sum(), rel=0.04)


@pytest.mark.parametrize("side", [3, 12])
def test_region_intervals_cover(instant, truth, side):
    labels = squares(truth.shape, side)
    table = pd.DataFrame(instant.measure(labels))
    true = ndimage.mean(truth, labels, table["label"])
    for column in ("mean", "raw_mean"):
        assert 0.89 < np.mean(np.abs(table[column] - true) <= Z95 * table[f"{column}_std"]) < 0.995
    np.testing.assert_allclose(table["sum_std"], table["mean_std"] * side**2)
    assert side > 3 or rms(table["mean"] - true) < 0.8 * rms(table["raw_mean"] - true)


def test_measure_has_a_row_for_each_time_and_channel(random):
    levels = np.array([[10, 200], [20, 400]])[:, None, :, None, None]
    result = run(random.poisson(levels, (2, 3, 2, 32, 32)), "TZCYX", preset="instant")
    labels = np.zeros((3, 32, 32), np.int64)
    labels[:2, :16] = 2**40
    table = result.measure(labels)
    assert [table[name].tolist() for name in ("time", "channel", "pixels")] == [[0, 0, 1, 1], [0, 1, 0, 1], [1024] * 4]
    assert set(table["label"]) == {2**40}
    np.testing.assert_allclose(table["mean"], [10, 200, 20, 400], rtol=0.04)
    np.testing.assert_allclose(table["raw_mean_std"], np.sqrt(table["mean"] / 1024), rtol=0.15)
    assert len(result.measure(labels[0])["z"]) == 12
    assert result.measure(labels * 0)["mean"].size == 0
    with pytest.raises(ValueError, match="do not fit"):
        result.measure(labels[:, :9])
    with pytest.raises(TypeError, match="whole numbers"):
        result.measure(labels * 0.5)


def test_report_prints_saves_and_draws(instant, tmp_path):
    report = instant.report
    assert "no sign of lost structure" in report.verdict
    assert all(words in str(report) for words in (report.verdict, report.methods, "pretrained on drawn scenes"))
    report.save(tmp_path / "report.json")
    saved = json.loads((tmp_path / "report.json").read_text())
    assert (saved["settings"]["seed"], saved["weights_hash"]) == (0, instant.model.pretrained_name)
    figure = report.draw(tmp_path / "report.png")
    assert sum(bool(panel.images) for panel in figure.axes) == 4
    assert (tmp_path / "report.png").read_bytes().startswith(b"\x89PNG")


def test_the_verdict_warns_of_a_pattern_lost_to_the_residual(random):
    faint = 20 + 0.25 * (draw_lattice(256) - 20)
    assert "Check the residual" in run(random.poisson(faint), preset="instant").report.verdict


@pytest.mark.parametrize("peak", [3, 10])
def test_the_verdict_raises_no_alarm_over_skewed_noise(truth, peak, random):
    photons = random.poisson(peak * (truth - truth.min()) / np.ptp(truth) + 0.01)
    multiplied = random.gamma(2 * photons, 0.5)
    assert "no sign of lost structure" in run(multiplied, preset="instant").report.verdict


def test_spots_of_one_sigma_stand_out_nearly_as_under_a_matched_filter(random):
    centres = spot_grid(512, 32, random)
    pattern = draw_spots((512, 512), centres, 1.5)
    noisy = random.normal(pattern)
    ours, matched = (
        roc_area(image, centres, pattern)
        for image in (run(noisy, preset="instant").denoised, ndimage.gaussian_filter(noisy, 1.5))
    )
    assert ours > matched - 0.04


def test_learning_leaves_spots_their_flux(random):
    pattern = draw_spots((384, 384), spot_grid(384, 32, random), 1.5)
    noisy = random.poisson(20 + 30 * pattern)
    result = run(noisy)
    assert result.model.trust > 0.3
    kept, raw = ((image[pattern > 0.01] - image[pattern < 1e-5].mean()).sum() for image in (result.denoised, noisy))
    assert kept == pytest.approx(raw, rel=0.02)


def test_a_saturated_region_is_flagged_and_in_doubt(random):
    scene = 20 + 900 * draw_spots((96, 96), [(30, 30)], 2.5)
    labels = (scene > 200).astype(int)
    labels[60:70, 60:70] = 2
    noisy = random.poisson(scene).clip(max=255).astype(np.uint8)
    table = run(noisy, preset="instant").measure(labels)
    assert table["saturated"].tolist() == [np.sum(noisy == 255), 0]
    for column in ("mean_std", "raw_mean_std"):
        assert table[column][0] > 25
        assert table[column][1] < 1


@pytest.mark.parametrize("depth", [1, 6])
def test_the_raw_mean_owns_up_to_a_hot_pixel(depth, random):
    noisy, labels = random.poisson(100, (depth, 64, 64)), np.zeros((depth, 64, 64), int)
    noisy[:, 20, 20], labels[:, 16:25, 16:25] = 20_000, 1
    table = run(noisy, "ZYX", preset="instant").measure(labels)
    assert table["raw_mean"] == pytest.approx([noisy[labels > 0].mean()])
    assert table["raw_mean_std"] == pytest.approx(table["raw_mean"] - 100, rel=0.05)
    assert table["mean"] == pytest.approx([100], abs=3)


@pytest.mark.parametrize("stripes", [(256, 1), (1, 256)])
def test_region_errors_allow_for_stripes(truth, stripes, random):
    result = run(random.normal(3 * truth + random.normal(0, 3, stripes), 5), preset="instant")
    labels = squares(truth.shape, 12)
    table = result.measure(labels)
    true = ndimage.mean(3 * truth, labels, table["label"])
    for column in ("mean", "raw_mean"):
        assert 0.5 < rms((table[column] - true) / table[f"{column}_std"]) < 1.35
