import os

import dask.array as da
import numpy as np
import pytest
import tifffile
from common import coverage, draw_lattice, draw_spots, psnr, rms
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import colormaps
from scipy import ndimage

from napari_bnn_denoise import run, samples
from napari_bnn_denoise.stacks import canvas
from napari_bnn_denoise.stacks.axes import guess_axes
from napari_bnn_denoise.stacks.lazy import Reordered
from napari_bnn_denoise.stacks.opening import open_stack
from napari_bnn_denoise.survey.motion import Tracker


def gain_from_context(noisy, truth, axes):
    alone, together = (run(noisy, axes, preset="instant", context=context) for context in (False, True))
    return psnr(together.denoised, truth) - psnr(alone.denoised, truth), together


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((64, 64, 3), "YXS"),
        ((3, 64, 64), "CYX"),
        ((9, 64, 64), "TYX"),
        ((9, 2, 64, 64), "TCYX"),
        ((9, 8, 64, 64), "TZYX"),
        ((9, 64, 64, 4), "TYXS"),
        ((2, 8, 3, 64, 64), "TZCYX"),
        ((5, 6, 7, 2, 9, 9), "RTZCYX"),
        ((64, 64, 1), "YXT"),
    ],
)
def test_axes_are_guessed_from_the_shape(shape, axes):
    assert guess_axes(shape) == axes


@pytest.mark.parametrize("axes", ["TYX", "ZYX"])
def test_neighbouring_planes_help(axes, random):
    truth = samples.draw_cells(128, 10)
    gain, result = gain_from_context(random.poisson(truth), truth, axes)
    assert gain > 1.5
    assert 0.82 < coverage(result, truth) < 0.99  # these cells are smoother than real ones


def test_colours_help_but_channels_stay_apart(truth, random):
    scene = truth[:128, :128, None] * [1, 0.9, 0.8]
    noisy = random.poisson(scene)
    assert gain_from_context(noisy, scene, "YXS")[0] > 1
    assert gain_from_context(noisy, scene, "YXC")[0] == 0


def test_stains_that_share_little_are_denoised_apart(truth, random):
    stains = np.stack([truth[:128, :128], truth[128:, 128:], truth[:128, 128:].T], -1)
    assert run(random.poisson(stains), preset="instant").report.channels[0].context == ""


def test_colours_are_found_alike_under_heavy_noise(truth, random):
    scene = ndimage.gaussian_filter(truth, 4)[..., None] * [1, 0.9, 0.8]
    assert gain_from_context(random.normal(scene, 4 * scene.std()), scene, "YXS")[0] > 1


def test_colours_of_any_level_are_each_as_good_as_alone(truth, random):
    part, other = truth[:128, :128], truth[128:, 128:]
    scene = np.stack([part + 0.3 * other, 100 * (0.3 * part + other), 3000 * part], -1)
    noisy = random.poisson(scene)
    together, alone = (run(noisy, axes, preset="instant") for axes in ("YXS", "YXC"))
    assert together.report.channels[0].context == "S"
    for colour in range(3):
        scores = [psnr(result.denoised[..., colour], scene[..., colour]) for result in (together, alone)]
        assert scores[0] > scores[1] - 0.3
        assert 0.5 < rms(((together.denoised - scene) / together.uncertainty)[..., colour]) < 1.3


def test_a_colour_map_over_correlated_noise_is_denoised(truth, random):
    scene = 0.15 + 0.6 * truth / truth.max()
    noisy, clean = (
        colormaps["magma"](image, bytes=True)[..., :3].astype(float)
        for image in (scene + ndimage.gaussian_filter(random.normal(0, 0.25, scene.shape), 0.7), scene)
    )
    assert rms(run(noisy, preset="instant").denoised - clean) < 0.5 * rms(noisy - clean)


@pytest.mark.parametrize("flaw", ["gap", "border", "spots"])
def test_a_flaw_in_one_colour_does_not_harm_the_others(truth, flaw, random):
    scene = 3 * (10 + truth[64:192, 64:192, None]) * [1, 0.7, 0.5]
    if flaw == "spots":
        scene[..., 1] += 1000 * draw_spots((128, 128), random.uniform(42, 78, (8, 2)), 1.5)
    noisy = random.poisson(scene).astype(float)
    if flaw != "spots":
        noisy[*({"gap": np.s_[40:80, 40:80], "border": np.s_[:, :60]}[flaw]), 1] = np.nan if flaw == "gap" else 0
    together, alone = (run(noisy, preset="instant", context=context) for context in (True, False))
    np.testing.assert_array_equal(np.isnan(together.denoised), np.isnan(noisy))
    near = np.s_[38:82, 38:82, ::2]
    assert rms((together.denoised - scene)[near]) < 1.1 * rms((alone.denoised - scene)[near])
    assert rms((together.denoised - scene)[near] / together.uncertainty[near]) < 1.4


def test_an_opaque_alpha_channel_is_not_saturation(truth, random):
    colours = random.poisson(truth[:64, :64, None] * [3, 2, 1]).astype(np.uint8)
    result = run(np.dstack([colours, np.full((64, 64), 255, np.uint8)]), preset="instant")
    assert result.report.clipped_share == 0
    assert (result.denoised[..., 3] == 255).all()
    assert not result.uncertainty[..., 3].any()


def test_grey_saved_as_rgb_and_repeated_frames_are_still_denoised(noisy, truth):
    assert gain_from_context(np.stack([noisy] * 3, -1), truth[..., None], "YXS")[0] > -0.1
    assert gain_from_context(np.stack([noisy[:96, :96]] * 6), truth[:96, :96], "TYX")[0] > -0.1


def test_unrelated_planes_do_not_leak(truth, random):
    scenes = truth.reshape(2, 128, 2, 128).swapaxes(1, 2).reshape(4, 128, 128)
    scenes = np.concatenate([scenes, scenes[:, ::-1, ::-1].swapaxes(1, 2)[[1, 2]]])
    assert gain_from_context(random.poisson(scenes), scenes, "TYX")[0] > -0.1


def test_a_flash_is_neither_lost_nor_smeared(truth, random):
    still = np.repeat(20 + truth[None, :192, :192], 9, 0)
    centres = np.mgrid[24:192:48, 24:192:48].reshape(2, -1)
    flash = 6 * np.sqrt(still[0]) * draw_spots((192, 192), centres.T, 2)
    noisy = random.poisson(still + flash * (np.arange(9) == 4)[:, None, None])
    shares = ((run(noisy, preset="instant").denoised - still)[:, *centres] / flash[*centres]).mean(1)
    assert shares[4] > 0.8
    assert np.abs(shares[[3, 5]]).max() < 0.1


def test_learning_from_a_still_pattern_does_not_dim_a_flash(random):
    still = np.repeat(draw_lattice(96)[None], 7, 0)
    flash = 30 * draw_spots((96, 96), [(48, 48)], 2)
    noisy = random.poisson(still + flash * (np.arange(7) == 3)[:, None, None])
    before, after = (run(noisy, "TYX", steps=steps) for steps in (0, 40))
    assert rms(after.denoised - still) < 0.98 * rms(before.denoised - still)
    assert after.denoised[3, 47:50, 47:50].mean() > before.denoised[3, 47:50, 47:50].mean() - 0.5


def test_a_fixed_pattern_does_not_pass_for_signal(truth, random):
    still = np.repeat(20 + truth[None, :128, :128], 12, 0)
    pattern = random.normal(0, 2.5, (128, 128)) + random.normal(0, 1.5, 128)
    result = run(random.poisson(still) + pattern, steps=30)
    assert np.mean((result.denoised - still) * pattern) < 0.25 * np.mean(pattern**2)
    assert coverage(result, still) > 0.8


def test_tiles_leave_no_trace(truth, random, monkeypatch):
    noisy = random.poisson(truth + draw_lattice(256))
    whole = run(noisy, steps=40)
    assert whole.report.channels[0].trust > 0
    monkeypatch.setattr(canvas, "TILE", 96)
    difference = (run(noisy, model=whole.model).denoised - whole.denoised) / np.sqrt(whole.noise_variance)
    assert rms(difference) < 0.02
    assert rms(difference[[95, 96, 191, 192]]) < 0.02


def test_streaming_reads_in_parts_and_gives_the_same_lazily(random, tmp_path):
    noisy, largest = random.poisson(20, (32, 30, 24)), []

    class Watched:
        shape, dtype = noisy.shape, noisy.dtype

        def __getitem__(self, key):
            largest.append(noisy[key].size)
            return noisy[key]

    expected, streamed = run(noisy, "YTX", steps=2), run(Watched(), "YTX", steps=2, out=tmp_path)
    assert max(largest) == 32 * 24
    for name in ("denoised", "uncertainty", "mc_variance", "noise_variance"):
        assert isinstance(getattr(streamed, name), da.Array)
        np.testing.assert_array_equal(getattr(streamed, name), getattr(expected, name))
    labels = np.ones((32, 24), int)
    np.testing.assert_array_equal(streamed.measure(labels)["mean_std"], expected.measure(labels)["mean_std"])
    assert len(os.listdir(tmp_path)) == 5
    np.testing.assert_array_equal(run(da.from_array(noisy, 16), "YTX", steps=2).denoised, expected.denoised)


def test_a_cluster_gives_the_same_result_although_a_worker_dies(random, tmp_path, monkeypatch):
    tifffile.imwrite(
        path := tmp_path / "movie.tif", random.poisson(20, (48, 32, 32)).astype(np.uint8), compression="zlib"
    )
    expected, write, killed = run(path, preset="instant"), canvas.Canvas.write, []
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):

        def write_and_kill(self, *arguments):
            write(self, *arguments)
            if not killed:
                killed.append(next(iter(client.run(os.getpid).values())))
                os.kill(killed[0], 9)

        monkeypatch.setattr(canvas.Canvas, "write", write_and_kill)
        result = run(path, preset="instant", client=cluster.scheduler_address)
    assert killed
    np.testing.assert_allclose(result.denoised, expected.denoised, atol=0.02)


def test_drifting_frames_are_aligned(truth, random):
    corners = 64 + random.integers(-2, 3, (10, 2)).cumsum(0)
    scenes = np.array([truth[top : top + 96, left : left + 96] for top, left in corners])
    noisy = random.poisson(scenes)
    as_time, as_depth = (psnr(run(noisy, axes, preset="instant").denoised, scenes) for axes in ("TYX", "ZYX"))
    assert as_time > as_depth + 1


@pytest.mark.parametrize("depth", [0, 12, 15])
def test_a_channel_that_was_taken_at_one_depth_only(truth, depth, random):
    stack = np.zeros((31, 48, 48), np.uint16)
    stack[depth] = random.poisson(100 + truth[100:148, 100:148])
    result, alone = run(stack, "ZYX", preset="instant"), run(stack[depth], preset="instant")
    np.testing.assert_allclose(result.denoised[depth], alone.denoised, atol=0.5)
    assert result.report.verdict == alone.report.verdict
    assert result.measure(np.ones(stack.shape, int))["pixels"] == [48 * 48]


def test_a_streamed_result_is_not_saved_over_itself(noisy, tmp_path):
    result = run(noisy[:32, :32], preset="instant", out=tmp_path)
    before = result.denoised.compute()
    with pytest.raises(FileExistsError, match="being saved"):
        result.save(tmp_path, keep_dtype=True, overwrite=True)
    np.testing.assert_array_equal(result.denoised, before)


@given(order=st.permutations("TCYX"), shape=st.tuples(*[st.integers(1, 3)] * 4), data=st.data())
def test_a_file_in_another_order_reads_as_its_transpose(order, shape, data):
    stored = np.arange(np.prod(shape)).reshape(shape)
    expected = stored.transpose(["TCYX".index(axis) for axis in order])
    key = tuple(data.draw(st.integers(0, size - 1) | st.slices(size)) for size in expected.shape)
    lazy = Reordered(stored.squeeze(), "TCYX", dict(zip(order, expected.shape, strict=True)))
    np.testing.assert_array_equal(lazy[key], expected[key], strict=True)


@pytest.mark.parametrize("speed", [1, 2, 3])
def test_a_steady_drift_is_followed_through_all_frames(speed, random):
    texture = ndimage.gaussian_filter(random.normal(size=(1, 64, 300)), 2).astype(np.float32)
    first, *others = (texture[..., speed * time :][..., :256] for time in range(13))
    tracker = Tracker(first)
    for frame in others:
        np.testing.assert_array_equal(tracker.align(frame)[..., 160:240], first[..., 160:240])


def test_channel_names_go_when_the_channels_are_said_to_lie_elsewhere(tmp_path):
    labels = ["dapi\n<MetaData>", "gfp\n<MetaData>"] * 3
    tifffile.imwrite(
        path := tmp_path / "a.tif", np.zeros((3, 2, 8, 8), np.uint8), imagej=True, metadata={"Labels": labels}
    )
    assert open_stack(path, "TCYX").calibration.channel_names == ("dapi", "gfp")
    assert open_stack(path, "CZYX").calibration.channel_names == ()
