import csv
import gc
import os
import shlex
import threading
import weakref

import dask.array as da
import numpy as np
import psutil
import pytest
import tifffile
from colour_camera import photograph
from napari.layers._source import layer_source
from napari_builtins.io import magic_imread
from qtpy.QtCore import QThreadPool
from qtpy.QtWidgets import QApplication, QFileDialog, QPlainTextEdit

from napari_bnn_denoise import job, run, samples
from napari_bnn_denoise.command.main import main
from napari_bnn_denoise.learning.trainer import Trainer
from napari_bnn_denoise.widget import layers, runs
from napari_bnn_denoise.widget.source import Source

pytestmark = pytest.mark.usefixtures("short_presets")
MOVIE = samples.record(samples.draw_cells(64, 5))


@pytest.fixture
def viewer(make_napari_viewer, npe2pm):
    npe2pm.register(os.path.join(os.path.dirname(samples.__file__), "napari.yaml"))
    viewer = make_napari_viewer()
    gc.freeze()  # napari collects garbage whenever a layer goes, and need not search all that was imported
    yield viewer
    gc.unfreeze()
    assert QThreadPool.globalInstance().waitForDone(20_000)


@pytest.fixture
def open_widget(viewer):
    return lambda: viewer.window.add_plugin_dock_widget("napari-bnn-denoise", "Denoise")[1]


@pytest.fixture
def press(qtbot):
    def click_and_wait(widget, button):
        button.native.click()
        qtbot.waitUntil(lambda: not widget.busy, timeout=120_000)

    return click_and_wait


@pytest.fixture
def learning(viewer, open_widget, qtbot):
    """A widget in the middle of a run that would take hours."""
    viewer.add_image(MOVIE, name="movie")
    widget = open_widget()
    widget.form.steps.value = str(10**6)
    widget.denoise.native.click()
    qtbot.waitUntil(lambda: bool(widget.curve.points), timeout=60_000)
    return widget


@pytest.fixture
def movie_file(tmp_path):
    path = tmp_path / "it's a <b>movie.tif".replace("<b>", "" if os.name == "nt" else "<b>")
    tifffile.imwrite(path, MOVIE, imagej=True, resolution=(4, 4), metadata={"axes": "ZYX", "unit": "um"})
    return path


def names(viewer):
    return [layer.name for layer in viewer.layers]


def add_file(viewer, path):
    with layer_source(path=str(path)):
        return viewer.add_image(tifffile.imread(path), name=path.stem)


def test_from_a_tiff_stack_to_the_finished_layers(viewer, open_widget, press, movie_file, monkeypatch):
    viewer.add_image(MOVIE[0], name="other")
    source = add_file(viewer, movie_file)
    source.colormap, source.contrast_limits = "green", (90, 200)
    widget, previews, show = open_widget(), [], layers.show_preview
    monkeypatch.setattr(
        layers, "show_preview", lambda *arguments: (show(*arguments), previews.append(names(viewer)[2:]))
    )
    assert (widget.form.image.value, widget.form.axes.value) == (source, "ZYX")
    widget.form.noise_map.value = True
    press(widget, widget.denoise)

    assert len(previews) >= 3
    assert all(shown == [f"{source.name} preview"] for shown in previews)
    assert names(viewer)[2:] == [f"{source.name} {role}" for role in ("denoised", "uncertainty", "noise variance")]
    expected = run(movie_file)
    denoised, uncertainty, noise = viewer.layers[2:]
    for layer, image in (
        (denoised, expected.denoised),
        (uncertainty, expected.uncertainty),
        (noise, expected.noise_variance),
    ):
        np.testing.assert_array_equal(layer.data, image)
    assert (denoised.colormap.name, list(denoised.contrast_limits)) == ("green", [90, 200])
    assert (uncertainty.visible, uncertainty.colorbar.visible) == (False, True)
    assert widget.results.verdict.value == expected.report.verdict
    uncertainty.visible = True
    assert "standard deviation" in viewer.canvas.overlays.text.text

    source.data, source.scale, widget.form.noise_map.value = 2 * source.data, (1, 3, 3), False
    press(widget, widget.denoise)
    assert names(viewer)[2:] == [f"{source.name} {role}" for role in ("denoised", "uncertainty")]
    again = run(source.data, "ZYX")
    for layer, image in zip(viewer.layers[2:], (again.denoised, again.uncertainty), strict=True):
        np.testing.assert_array_equal(layer.data, image)
        np.testing.assert_array_equal(layer.scale, source.scale)


@pytest.mark.parametrize("kind", ["affine", "rgb", "multiscale", "lazy", "split", "3d"])
def test_results_lie_exactly_on_real_layers(viewer, open_widget, press, kind, monkeypatch):
    if kind == "affine":
        affine = np.array([[1, 0, 0, 0], [0, 1, 0.2, 3], [0, 0.1, 1, -4], [0, 0, 0, 1]])
        viewer.add_image(
            MOVIE, scale=(2, 0.5, 0.3), translate=(1, 5, 7), rotate=20, affine=affine, units=("s", "um", "um")
        )
    elif kind == "rgb":
        viewer.add_image(np.moveaxis(MOVIE[:3], 0, -1).clip(0, 255).astype(np.uint8), rgb=True)
    elif kind == "multiscale":
        monkeypatch.setattr(layers, "LARGEST_LEVEL", 32)
        monkeypatch.setattr(job, "PREVIEW_SIDE", 32)
        viewer.add_image([MOVIE, MOVIE[:, ::2, ::2]], multiscale=True)
    elif kind == "lazy":
        monkeypatch.setattr(runs, "MOST_IN_MEMORY", 0)
        viewer.add_image(da.from_array(MOVIE, (1, 64, 64)))
    else:
        viewer.add_image(MOVIE[:2], channel_axis=0) if kind == "split" else viewer.add_image(MOVIE)
        viewer.dims.ndisplay = 3 if kind == "3d" else 2
    source = viewer.layers.selection.active = viewer.layers[-1]
    widget = open_widget()
    press(widget, widget.denoise)
    widget.results.residual.native.click()
    assert names(viewer)[-3:] == [f"{source.name} {role}" for role in ("denoised", "uncertainty", "residual")]
    corner = [3, 60, 17][-source.ndim :]
    for layer in viewer.layers[-3:]:
        np.testing.assert_allclose(layer.data_to_world(corner), source.data_to_world(corner))
        assert (layer.units, layer.multiscale) == (source.units, source.multiscale)
    raw, denoised = (layer.data[0] if source.multiscale else layer.data for layer in (source, viewer.layers[-3]))
    assert isinstance(denoised, da.Array) == (kind == "lazy")
    np.testing.assert_array_equal(denoised, run(raw).denoised)


def test_the_preview_follows_the_slider_and_stop_keeps_the_result(viewer, learning, press, qtbot):
    viewer.dims.set_point(0, 4)
    qtbot.waitUntil(lambda: viewer.layers["movie preview"].translate[0] == 4, timeout=20_000)
    assert "left" in learning.message.value
    press(learning, learning.stop)
    assert names(viewer) == ["movie", "movie denoised", "movie uncertainty"]
    steps = learning.results.outcome.result.report.steps
    assert 0 < steps < 10**6
    learning.form.steps.value = "3"
    press(learning, learning.results.refine)
    assert learning.results.outcome.result.report.steps == steps + 3
    learning.results.copy_python.native.click()
    assert "model='model.safetensors'" in QApplication.clipboard().text()


@pytest.mark.parametrize("how", ["cancel", "remove the layer", "close the dock", "close napari"])
def test_a_run_ends_cleanly(viewer, learning, qtbot, how):
    {
        "cancel": learning.cancel.native.click,
        "remove the layer": lambda: viewer.layers.remove("movie"),
        "close the dock": lambda: viewer.window.remove_dock_widget(learning.native),
        "close napari": viewer.close,
    }[how]()
    qtbot.waitUntil(lambda: not learning.busy and QThreadPool.globalInstance().activeThreadCount() == 0, timeout=20_000)
    assert names(viewer) == (["movie"] if how in ("cancel", "close the dock") else [])


def test_errors_are_plain_messages(viewer, open_widget, press, monkeypatch):
    widget = open_widget()
    press(widget, widget.denoise)
    assert widget.message.value.startswith("Open an image first")
    viewer.add_image(MOVIE, name="movie")
    widget.form.axes.value = "yx"
    press(widget, widget.denoise)
    assert "Give one letter for each" in widget.message.value

    def fail(_):
        raise RuntimeError("the device fell over")

    monkeypatch.setattr(Trainer, "step", fail)
    widget.form.axes.value = "tyx"
    press(widget, widget.denoise)
    assert "the device fell over" in widget.message.value
    assert (names(viewer), widget.denoise.enabled) == (["movie"], True)


def test_trying_on_a_plane_and_a_rectangle(viewer, open_widget, press):
    viewer.add_image(MOVIE, name="movie", scale=(1, 2, 2))
    viewer.dims.set_point(0, 3)
    widget = open_widget()
    widget.form.quality.value = "instant"
    press(widget, widget.try_plane)
    np.testing.assert_array_equal(viewer.layers["movie trial"].data, run(MOVIE, preset="instant").denoised[3:4])
    viewer.add_shapes([[20, 40], [80, 100]], shape_type="rectangle")
    press(widget, widget.try_rectangle)
    trial = viewer.layers["movie trial"]
    assert (trial.data.shape, trial.translate.tolist()) == ((1, 31, 31), [3, 20, 40])
    assert "trial" in widget.message.value


def test_reading_measuring_saving_and_copying(viewer, open_widget, press, movie_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_file(viewer, movie_file)
    widget = open_widget()
    widget.form.seed.value, widget.form.context.value = 4, False
    press(widget, widget.denoise)
    panel, result = widget.results, widget.results.outcome.result

    viewer.cursor.position = (2, 10, 20)
    shown = [float(number) for number in panel.cursor.value.removeprefix("Cursor:").split("±")]
    assert shown == pytest.approx([result.denoised[2, 10, 20], result.uncertainty[2, 10, 20]], abs=0.06)
    panel.side_by_side.value = True
    assert viewer.canvas.grid.enabled
    press(widget, panel.report)
    assert panel.dialog.findChild(QPlainTextEdit).toPlainText() == str(result.report)

    labels = np.zeros(MOVIE.shape, int)
    labels[1:3, 8:20, 8:20] = 7
    panel.regions.value = viewer.add_labels(labels)
    press(widget, panel.measure)
    assert panel.columns["mean"] == pytest.approx([result.denoised[labels == 7].mean()])
    panel.regions.value = viewer.add_shapes([[[8, 8], [30, 40]]], shape_type="rectangle", features={"name": ["=1+1"]})
    press(widget, panel.measure)
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda _, __, name, ___: (name, ""))
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: "saved")
    for button in (panel.save_table, panel.save, panel.save_model):
        press(widget, button)
    with open("measurements.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == ["'=1+1"] * 5
    assert float(rows[0]["mean"]) == pytest.approx(result.denoised[0, 8:31, 8:41].mean(), rel=0.01)
    with tifffile.TiffFile(f"saved/{movie_file.stem}_denoised.tif") as tiff:
        assert (tiff.series[0].axes, tiff.pages[0].resolution) == ("ZYX", (4, 4))

    panel.copy_python.native.click()
    exec(QApplication.clipboard().text(), scope := {})
    np.testing.assert_array_equal(scope["result"].denoised, result.denoised)
    if os.name != "nt":
        panel.copy_command.native.click()
        assert main(shlex.split(QApplication.clipboard().text())[1:]) == 0
        np.testing.assert_array_equal(tifffile.imread(f"denoised/{movie_file.stem}_denoised.tif"), result.denoised)
    widget.form.model.value = "model.safetensors"
    press(widget, widget.denoise)
    assert panel.outcome.result is not result
    assert (panel.outcome.result.report.model, panel.outcome.result.report.settings.steps) == (result.report.model, 0)


@pytest.mark.parametrize(
    ("shape", "marked", "placing"),
    [
        ((64, 64), np.s_[8:20, 12:30], {}),
        ((64, 64), np.s_[8:20, 12:30], {"scale": (0.5, 0.5), "translate": (7, 7)}),
        ((64, 64), np.s_[4:16, 2:20], {"scale": (0.5, 0.5), "translate": (9, 12)}),
        ((32, 32), np.s_[4:10, 6:15], {"scale": (1, 1), "translate": (7.25, 7.25)}),
    ],
)
def test_labels_are_measured_where_they_lie(viewer, open_widget, press, shape, marked, placing):
    viewer.add_image(MOVIE[0], scale=(0.5, 0.5), translate=(7, 7))
    widget, labels = open_widget(), np.zeros(shape, int)
    press(widget, widget.denoise)
    labels[marked] = 3
    widget.results.regions.value = viewer.add_labels(labels, **placing)
    press(widget, widget.results.measure)
    assert widget.results.columns["raw_mean"] == pytest.approx([MOVIE[0, 8:20, 12:30].mean()])


def test_a_layer_of_any_name_can_be_saved(viewer, open_widget, press, tmp_path):
    viewer.add_image(MOVIE[0], name="../a :: b/c")
    widget = open_widget()
    press(widget, widget.denoise)
    assert {path.parent for path in widget.results.outcome.result.save(tmp_path)} == {tmp_path}


def test_the_samples_open(viewer):
    shapes = [viewer.open_sample("napari-bnn-denoise", key)[0].data.shape for key in ("cells", "time_lapse")]
    assert shapes == [(512, 512), (24, 256, 256)]


def test_fifty_runs_leak_nothing(viewer, open_widget, press):
    viewer.add_image(MOVIE[0, :16, :16])
    widget, results, process = open_widget(), [], psutil.Process()
    widget.form.quality.value = "instant"
    for number in range(50):
        press(widget, widget.denoise)
        results.append(weakref.ref(widget.results.outcome.result))
        if number == 5:
            before = threading.active_count(), len(process.open_files())
    gc.collect()
    assert sum(result() is not None for result in results) == 1
    assert threading.active_count() <= before[0] + 2
    assert len(process.open_files()) <= before[1]


@pytest.mark.parametrize("case", ["colour camera", "saved model"])
def test_a_run_without_learning_leaves_the_expected_times(viewer, open_widget, press, case, tmp_path):
    scene = 235 * np.exp(-samples.draw_cells(96)[0][..., None] * [0.03, 0.04, 0.02])
    image = photograph(scene, 400, np.random.default_rng(0), polished=True)[0] if case == "colour camera" else MOVIE[0]
    viewer.add_image(image, name="image")
    widget, model = open_widget(), None
    if case == "saved model":
        run(image).model.save(model := tmp_path / "model.safetensors")
        widget.form.model.value = model
    before = widget.form.quality.native.itemText(3)
    press(widget, widget.denoise)
    expected = run(image, model=model)
    assert expected.report.channels[0].colour_camera == (case == "colour camera")
    np.testing.assert_array_equal(viewer.layers["image denoised"].data, expected.denoised)
    assert widget.form.quality.native.itemText(3) == before


def test_the_first_of_several_series_keeps_its_axes_and_sizes(viewer, tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "two.ome.tif") as tiff:
        for _ in range(2):
            tiff.write(MOVIE[:3], photometric="minisblack", metadata={"axes": "ZYX", "PhysicalSizeZ": 0.5})
    source = Source.of(add_file(viewer, path))
    assert (source.stack.axes, source.stack.calibration.steps, source.path) == ("ZYX", {"Z": 0.5}, None)


def test_a_folder_is_read_in_windows_until_its_layer_is_changed(viewer, tmp_path):
    for time in range(5):
        tifffile.imwrite(tmp_path / f"cell_t{time}.tif", MOVIE + time)
    with layer_source(path=str(tmp_path)):
        layer = viewer.add_image(magic_imread(tmp_path))
    stack = Source.of(layer).stack
    assert (stack.axes, isinstance(stack.data, da.Array)) == ("TZYX", False)
    np.testing.assert_array_equal(stack.read(stack.whole({"T": 3, "Z": 1}))[0], layer.data[3, 1])
    layer.data = layer.data[::-1]
    assert Source.of(layer).stack.data is layer.data


def test_a_folder_that_napari_flattens_keeps_its_pixel_size_and_gets_a_note(viewer, tmp_path):
    for name in ("t0_DAPI", "t0_GFP", "t1_DAPI", "t1_GFP", "t2_DAPI", "t2_GFP"):
        tifffile.imwrite(tmp_path / f"{name}.tif", MOVIE[0], imagej=True, resolution=(4, 4), metadata={"unit": "um"})
    with layer_source(path=str(tmp_path)):
        stack = Source.of(viewer.add_image(magic_imread(tmp_path))).stack
    assert stack.calibration.steps == {"X": 0.25, "Y": 0.25}
    assert "TCYX" in stack.notes[0]
