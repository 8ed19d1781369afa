import threading

import numpy as np
import pytest
import torch
from common import best_blur, draw_spots, psnr, rms
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from napari_bnn_denoise import run
from napari_bnn_denoise.sampling.sampler import Sampler
from napari_bnn_denoise.stacks import canvas
from napari_bnn_denoise.survey.defects import find_ceiling

IMAGES = ("denoised", "uncertainty", "mc_variance", "noise_variance")


def quick(image, axes=None, **options):
    return run(image, axes, preset="instant", **options)


@pytest.mark.parametrize(
    "shape", [(65, 43), (5, 7), (1, 300), (300, 1), (1, 1), (1, 40, 40, 1), (2, 1, 2, 9, 9), (20, 20, 3), (128, 128)]
)
def test_every_pixel_of_any_shape_is_treated(shape, random, monkeypatch):
    monkeypatch.setattr(canvas, "TILE", 64)
    noisy = random.normal(100, 5, shape)
    result = run(noisy, steps=3)
    for name in IMAGES:
        image = getattr(result, name)
        assert (type(image), image.shape, image.dtype) == (np.ndarray, shape, np.float32)
        assert np.isfinite(image).all()
    if noisy.size > 1:
        assert (result.uncertainty > 0).all()
        assert rms(result.denoised - 100) < 0.7 * rms(noisy - 100)


@given(order=st.permutations("TCYX"), lower=st.booleans())
@settings(max_examples=8)
def test_the_order_of_axes_does_not_matter(order, lower):
    noisy = np.random.default_rng(0).poisson(20, (3, 2, 16, 24))
    turn = ["TCYX".index(axis) for axis in order]
    axes = "".join(order).lower() if lower else "".join(order)
    np.testing.assert_array_equal(
        quick(noisy.transpose(turn), axes).denoised, quick(noisy, "TCYX").denoised.transpose(turn)
    )


@given(shape=st.lists(st.integers(1, 3), max_size=2), plane=st.tuples(st.integers(1, 70), st.integers(1, 70)))
def test_any_shape_comes_out_whole_and_keeps_its_level(shape, plane):
    noisy = np.random.default_rng(0).normal(100, 5, (*shape, *plane))
    result = quick(noisy, "TCYX"[-noisy.ndim :])
    assert result.denoised.shape == result.uncertainty.shape == noisy.shape
    assert result.denoised.mean() == pytest.approx(noisy.mean(), abs=1)
    assert np.isfinite(result.uncertainty).all()


@given(
    gain=st.sampled_from([257, 1e-6, 1e9]) | st.floats(0.01, 100),
    offset=st.floats(-6e4, 6e4),
    shape=st.sampled_from([(64, 64), (5, 48, 48), (48, 48, 3)]),
)
def test_the_result_follows_gain_and_offset(truth, gain, offset, shape):
    scene = truth[64:112, 64:112, None] if shape[-1] == 3 else truth[64 : 64 + shape[-1], 64 : 64 + shape[-1]]
    part = np.random.default_rng(0).poisson(scene, shape)
    plain, moved = quick(part), quick((part + np.float64(offset)) * gain)
    assert rms(moved.denoised.astype(float) / gain - offset - plain.denoised) < 0.01
    np.testing.assert_allclose(moved.uncertainty / gain, plain.uncertainty, rtol=0.05)


@given(
    kind=st.sampled_from(["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]),
    order=st.sampled_from("<>"),
)
def test_any_dtype_byte_order_and_stride(noisy, kind, order):
    part = noisy[:48, :48]
    awkward = np.repeat(part[::-1], 2, 1).astype(order + kind)[::-1, ::2]
    awkward.flags.writeable = False
    np.testing.assert_array_equal(quick(awkward).denoised, quick(part).denoised)


def test_a_faint_ramp_on_a_high_level_is_smooth(random):
    ramp = np.broadcast_to(np.linspace(60_000, 60_020, 256), (128, 256))
    denoised = quick(random.normal(ramp, 2).round().astype(np.uint16)).denoised
    assert rms(denoised - ramp) < 0.25
    assert np.abs(np.diff(denoised.mean(0, dtype=float))).max() < 0.2


def test_images_without_noise_are_left_alone(noisy):
    result = run(np.stack([noisy * 0, noisy * 0 + 7, noisy]), "CYX", steps=3)
    assert (result.denoised[0] == 0).all()
    assert (result.denoised[1] == 7).all()
    assert "unchanged" in run(np.full((40, 40), 3.5), steps=3).report.verdict
    rows, columns = np.mgrid[:128, :128]
    smooth = np.sin(rows / 9) * np.cos(columns / 14) + draw_spots((128, 128), [(60, 70)], 3)
    assert rms(run(smooth, steps=20).denoised - smooth) < 0.005 * np.ptp(smooth)


def test_invalid_pixels_stay_marked_and_harm_nothing(noisy, truth, instant, random):
    bad = random.random(noisy.shape) < 0.005
    bad[100:120, 30:60] = True
    marked = np.where(bad, random.choice([np.nan, np.inf, -np.inf], noisy.shape), noisy)
    result = quick(marked)
    for name in IMAGES:
        np.testing.assert_array_equal(np.isnan(getattr(result, name)), bad)
    near = ndimage.binary_dilation(bad, iterations=2) & ~bad
    assert rms((result.denoised - truth)[near]) < 1.1 * rms((instant.denoised - truth)[near])
    assert result.report.invalid_share == pytest.approx(bad.mean())
    assert result.report.channels[0].sigma == pytest.approx(instant.report.channels[0].sigma, rel=0.03)
    np.testing.assert_array_equal(quick(np.ma.array(noisy, mask=bad)).denoised, result.denoised)
    assert np.isnan(run(np.full((20, 20), np.nan), steps=2).denoised).all()


@pytest.mark.parametrize("border", ["wide", "thin", "slanted", "lost tile"])
def test_a_zero_border_stays_zero_and_leaves_no_rim(truth, border, random):
    rows, columns = np.mgrid[:256, :256]
    outside = {
        "wide": (rows < 30) | (columns > 235),
        "thin": columns < 2,
        "slanted": rows + 0.2 * columns < 60,
        "lost tile": (rows // 40 == 2) & (columns // 40 == 3),
    }[border]
    result = quick(random.poisson(truth + 30) * ~outside)
    assert (result.denoised[outside] == 0).all()
    rim = ndimage.binary_dilation(outside, iterations=2) & ~outside
    assert abs(np.mean((result.denoised - truth - 30)[rim])) < 0.7
    assert result.report.channels[0].sigma == pytest.approx(np.sqrt(np.mean(truth[~outside] + 30)), rel=0.05)


def test_a_zero_border_is_found_beside_half_a_photon(random):
    result = quick(random.poisson(0.5, (256, 256)) * (np.arange(256) >= 40))
    assert not result.denoised[:, :40].any()
    assert result.denoised[:, 40:43].mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("level", [20, 0.005])
@pytest.mark.parametrize(
    "where", [([0, 40, 40, 90], [5, 70, 71, 20]), np.s_[40:42, 60:62], np.s_[40, 60:63], np.s_[30:60, 77]], ids=str
)
def test_hot_pixels_are_reported_and_leave_no_halo(level, where, random):
    noisy = random.poisson(level, (128, 128)).astype(np.uint16)
    noisy[where] = 65_535
    result = quick(noisy)
    assert result.report.hot_pixels == noisy[where].size
    assert np.abs(result.denoised - level).max() < 2


def test_a_dazzling_spot_has_no_halo_or_checkerboard(random):
    scene = 20 + 2000 * draw_spots((128, 128), [(64, 64)], 1.5)
    result = quick(random.poisson(scene))
    error, distance = result.denoised - scene, np.hypot(*np.mgrid[-64:64, -64:64])
    assert result.report.hot_pixels == 0
    assert rms(error[(distance > 7) & (distance < 24)]) < 0.8
    assert abs(error[distance <= 7].sum()) < 0.02 * (scene - 20).sum()
    assert np.ptp(error.reshape(64, 2, 64, 2).mean((0, 2))) < 0.15


def test_saturated_areas_are_never_certain_and_stay_out_of_the_fit(truth, random):
    scene = 10 * truth
    noisy = random.poisson(scene).clip(max=130).astype(np.uint16)
    result, clipped = quick(noisy), noisy == 130
    assert result.report.clipped_share == pytest.approx(clipped.mean())
    assert result.uncertainty[clipped].min() > 2 * np.median(result.uncertainty[~clipped])
    assert result.report.channels[0].gain == pytest.approx(1, rel=0.15)


def test_pixels_between_saturated_ones_own_up_to_the_lost_light(random):
    scene = np.tile(np.linspace(300, 450, 192), (192, 1))
    noisy = random.poisson(scene).clip(max=400).astype(np.uint16)
    result, between = quick(noisy), (noisy < 400) & (scene > 395) & (scene < 420)  # up to 1 σ too bright
    assert np.mean(result.denoised - scene, where=between) < -5
    assert np.mean(abs(result.denoised - scene) < 1.645 * result.uncertainty, where=between) > 0.8


@given(st.integers(20, 3000), st.integers(0, 99))
def test_a_ceiling_is_found_just_where_counts_were_cut_off(photons, seed):
    counts = np.random.default_rng(seed).poisson(np.linspace(1, photons, 50_000)).astype(np.uint16)
    ceiling = int(np.percentile(counts, 97))
    assert find_ceiling(counts, counts.dtype) == 65535
    assert find_ceiling(counts.clip(max=ceiling), counts.dtype) == ceiling


@pytest.mark.parametrize("scale", [0.01, 0.05])
def test_under_one_photon_a_pixel(truth, scale, random):
    noisy = random.poisson(scale * truth)
    result = run(noisy, steps=30)
    assert (result.report.padding_share, result.report.hot_pixels) == (0, 0)
    assert result.denoised.mean() == pytest.approx(noisy.mean(), rel=0.01)
    assert psnr(result.denoised, scale * truth) > best_blur(noisy, scale * truth)
    assert np.ptp(result.denoised.reshape(128, 2, 128, 2).mean((0, 2))) < 0.02 * noisy.std()


@pytest.mark.parametrize("background", [0, 5])
def test_five_spots_in_an_empty_field(background, random):
    centres = np.array([(30, 40), (200, 31), (128, 130), (60, 210), (220, 222)])
    noisy = random.poisson(background + 60 * draw_spots((256, 256), centres, 1.5))
    denoised = run(noisy, steps=30).denoised
    for row, column in centres:
        patch, raw = (image[row - 5 : row + 6, column - 5 : column + 6] - background for image in (denoised, noisy))
        assert patch.sum() == pytest.approx(raw.sum(), rel=0.08)
        assert ndimage.center_of_mass(patch) == pytest.approx((5, 5), abs=0.3)


def test_channels_of_any_level_are_as_good_as_alone(truth, random):
    scenes = truth[:128, :128] / truth.mean() * np.array([10, 1000, 30_000])[:, None, None]
    noisy = random.poisson(scenes)
    for together, channel, scene in zip(run(noisy, "CYX", steps=30).denoised, noisy, scenes, strict=True):
        alone, unlearnt = (psnr(run(channel, steps=steps).denoised, scene) for steps in (30, 0))
        assert psnr(together, scene) > max(alone - 0.2, unlearnt - 0.1)


@pytest.mark.parametrize("levels", [np.geomspace(200, 10, 12), [10] * 5 + [300] + [10] * 5])
def test_each_plane_keeps_its_level(truth, levels, random):
    noisy = random.poisson(truth[:64, :64] / truth[:64, :64].mean() * np.array(levels)[:, None, None])
    np.testing.assert_allclose(quick(noisy, "TYX").denoised.mean((1, 2)), noisy.mean((1, 2)), rtol=0.01)


@pytest.mark.parametrize(
    ("image", "options", "error", "message"),
    [
        (np.zeros((0, 5)), {}, ValueError, "empty"),
        (np.zeros(5), {}, ValueError, "rows and columns"),
        (np.zeros((5, 5), complex), {}, TypeError, "real numbers"),
        (np.full((5, 5), "a"), {}, TypeError, "real numbers"),
        (np.zeros((5, 5), bool), {}, TypeError, "mask"),
        (None, {}, TypeError, "Give an array"),
        (np.zeros((5, 5)), {"axes": "TYX"}, ValueError, "such as 'YX'"),
        (np.zeros((5, 5, 5)), {"axes": "YYX"}, ValueError, "each once"),
        (np.zeros((5, 5)), {"preset": "fast"}, ValueError, "Choose from"),
        (np.zeros((5, 5)), {"steps": -1}, ValueError, "at least 0"),
        (np.zeros((5, 5)), {"steps": 1.5}, TypeError, "whole number"),
        (np.zeros((5, 5)), {"device": "tpu"}, ValueError, "not available"),
        (np.zeros((5, 5)), {"noise_level": 3}, ValueError, "paper"),
        (np.broadcast_to(0, (10**6, 10**6)), {}, ValueError, "limits"),
        (np.broadcast_to(0, (10**5, 512, 512)), {}, ValueError, "out=FOLDER"),
        ("absent.tif", {}, FileNotFoundError, "Check the path"),
    ],
)
def test_bad_input_names_cause_and_cure(image, options, error, message):
    with pytest.raises(error, match=message):
        run(image, **options)


def test_running_out_of_memory_retries_in_smaller_tiles(noisy, instant, monkeypatch):
    estimate = Sampler._estimate

    def cramped(self, region, samples):
        if max(cut.stop - cut.start for cut in region[1:]) > 128:
            raise torch.OutOfMemoryError
        return estimate(self, region, samples)

    monkeypatch.setattr(Sampler, "_estimate", cramped)
    assert rms(quick(noisy).denoised - instant.denoised) < 0.02 * instant.report.channels[0].sigma


def test_two_runs_at_once_do_not_disturb_each_other(noisy):
    parts, results = (noisy[:64, :64], noisy[64:128, :96]), {}

    def work(number):
        results[number] = run(parts[number], steps=10, seed=number)

    threads = [threading.Thread(target=work, args=(number,)) for number in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for number, part in enumerate(parts):
        alone = run(part, steps=10, seed=number)
        assert results[number].model.name == alone.model.name
        np.testing.assert_array_equal(results[number].denoised, alone.denoised)


def test_saturation_is_found_at_an_edge_and_in_a_single_frame(random, monkeypatch):
    monkeypatch.setattr("napari_bnn_denoise.survey.channel.MOST_WINDOWS", 1)
    noisy = random.poisson(300, (5, 64, 64)).astype(np.uint16)
    for frame in (0, 4):  # the survey sees one of them at most
        movie = noisy.copy()
        movie[frame, :20, 10:50] = 4095
        result = quick(movie)
        assert (result.report.clipped_share, result.report.padding_share) == (pytest.approx(800 / movie.size), 0)
        assert result.uncertainty[movie == 4095].min() > 100


def test_padding_and_no_data_markers_stay_out_of_measurements(random):
    noisy = random.normal(100, 5, (64, 64)).astype(np.float32)
    noisy[:, :20], noisy[40:44, 40:44] = 0, np.finfo(np.float32).min
    table = quick(noisy).measure(np.ones((64, 64), int))
    assert (table["pixels"], table["mean"]) == ([64 * 44 - 16], pytest.approx([100], abs=0.4))


@pytest.mark.parametrize("frames", [1, 6])
def test_bright_sharp_spots_come_out_no_worse_than_they_went_in(frames, random):
    centres = random.uniform(0, 96, (30, 2)) + random.normal(0, 1, (frames, 30, 2)).cumsum(0)
    scene = 100 + 20_000 * np.array([draw_spots((96, 96), points, 1.3) for points in centres])
    noisy = random.poisson(scene)
    result = quick(noisy)
    assert psnr(result.denoised, scene) > psnr(noisy, scene)
    assert (result.uncertainty**2 <= 1.1 * result.noise_variance).all()


@pytest.mark.parametrize("stripes", [0, 0.5])
@pytest.mark.parametrize("turned", [False, True])
def test_straight_lines_and_edges_are_not_taken_for_stripes(stripes, turned, random):
    profile = np.zeros(256)
    profile[[60, 130, 131]], profile[180:] = (6, -5, -5), 20
    noisy = random.normal(random.normal(profile, stripes)[:, None], 1, (256, 256))
    result = quick(noisy.T if turned else noisy)
    (found,) = result.report.channels
    assert max(found.row_stripes, found.column_stripes) == pytest.approx(stripes, abs=0.1)
    np.testing.assert_allclose(result.denoised.mean(0 if turned else 1), profile, atol=1 + 2 * stripes)


@pytest.mark.parametrize("sd", [0.5, 1, 4])
@pytest.mark.parametrize("photons", [50, 20_000])
def test_sharp_spots_on_a_black_field_are_neither_hot_nor_padded(sd, photons, random):
    report = quick(random.poisson(photons * draw_spots((128, 128), random.uniform(0, 128, (12, 2)), sd))).report
    assert (report.hot_pixels, report.padding_share) == (0, 0)


@pytest.mark.parametrize(("rate", "pulse"), [(0.002, 400), (0.01, 50), (0.01, 400), (0.05, 400)])
def test_a_multipliers_rare_photons_are_not_hot_pixels(truth, rate, pulse, random):
    scene = rate * truth / truth.mean()
    noisy = random.normal(100 + random.gamma(4 * random.poisson(scene), pulse / 4)).round()
    result = quick(noisy)
    assert result.report.hot_pixels == 0
    assert result.denoised.mean() - 100 == pytest.approx(noisy.mean() - 100, rel=0.02)


@pytest.mark.parametrize(("share", "lowest"), [(0.001, 500), (0.01, 500), (0.01, 100)])
def test_many_hot_pixels_of_any_height_on_a_picture_are_still_found(truth, share, lowest, random):
    hot = random.random(truth.shape) < share
    noisy = random.poisson(truth) + hot * random.uniform(lowest, 4000, truth.shape)
    assert quick(noisy).report.hot_pixels == pytest.approx(hot.sum(), rel=0.1)


@pytest.mark.parametrize("evenness", [1, 1e6])
def test_lone_photons_do_not_stay_as_dots(truth, evenness, random):
    scene = 0.01 * (truth - truth.min()) / (truth - truth.min()).mean()
    noisy = random.gamma(evenness * random.poisson(scene), 1 / evenness).round(3)
    assert psnr(quick(noisy).denoised, scene) > best_blur(noisy, scene) - 2.5


def test_dead_pixels_are_filled_and_small_dark_specks_kept(truth, random):
    scene = 8000 * (1 - 0.9 * draw_spots((128, 128), [(40, 40), (90.3, 20)], 0.6)) + 20 * truth[:128, :128]
    noisy, dead = random.poisson(scene), ([0, 20, 64, 64, 100], [9, 100, 64, 65, 127])
    noisy[dead] = 0
    result = quick(noisy)
    assert result.report.hot_pixels == 5
    np.testing.assert_allclose(result.denoised[dead], scene[dead], rtol=0.03)
    assert result.denoised[40, 40] == pytest.approx(scene[40, 40], abs=300)


@pytest.mark.parametrize("count", [9, 60])
def test_beads_do_not_make_hot_pixels_pass_for_photons(count, random):
    scene = 600 * draw_spots((128, 128), [(20, 20), (20, 100), (40, 60), (50, 10)], 1.3)
    noisy = random.normal(100 + random.poisson(scene), 2)
    noisy[70::6, 10::12].flat[:count] += random.uniform(500, 1500, count)
    assert quick(noisy).report.hot_pixels == count
