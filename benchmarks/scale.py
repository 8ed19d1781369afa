"""Time and peak memory through `run()`, the command and the widget, each in a fresh process.

An input is its axes and shape, such as TYX:10x512x512; with F in front of the axes, that axis counts files. After the
run come the features that use its result. The widget needs a screen; it also reports how long the viewer stalls.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile

from napari_bnn_denoise import samples

USUAL_AND_TENFOLD = (
    "YX:512x512 YX:1620x1620 TYX:5x512x512 TYX:50x512x512 CYX:10x512x512 YXS:512x512x3 YXS:1620x1620x3 FYX:10x512x512"
)


def write_input(folder, described):
    """Drawn cells, repeated to fill the shape. Returns the files."""
    axes, sizes = described.split(":")
    shape = tuple(map(int, sizes.split("x")))
    if axes[0] == "F":
        return [write_stack(folder / f"{number}.tif", axes[1:], shape[1:]) for number in range(shape[0])]
    return [write_stack(folder / "0.tif", axes, shape)]


def write_stack(path, axes, shape):
    scene, sizes = samples.draw_cells(512, 8), dict(zip(axes, shape, strict=True))
    photometric = "rgb" if "S" in axes else "minisblack"
    stack = tifffile.memmap(path, shape=shape, dtype=np.uint16, photometric=photometric, metadata={"axes": axes})
    planes = stack.reshape(-1, sizes["Y"], sizes["X"], sizes.get("S", 1))
    tints = np.array([1, 0.7, 0.4])[: planes.shape[3]]
    exposures = [
        samples.record(scene[number % 8, ..., None] * tints, number) for number in range(min(64, stack.size // 2**16))
    ]
    corners = itertools.product(range(len(planes)), range(0, sizes["Y"], 512), range(0, sizes["X"], 512))
    for (plane, top, left), exposure in zip(corners, itertools.cycle(exposures)):
        planes[plane, top : top + 512, left : left + 512] = exposure[: sizes["Y"] - top, : sizes["X"] - left]
    stack.flush()
    return path


def cells(plane_shape):
    """Labels for one region in every 32 × 32 pixels."""
    rows, columns = np.indices(plane_shape)
    return (1 + rows // 32 * plane_shape[1] + columns // 32) * (np.hypot(rows % 32 - 16, columns % 32 - 16) < 12)


def timed(**features):
    seconds = []
    for name, feature in features.items():
        began = time.perf_counter()
        feature()
        seconds.append(f"{name} {time.perf_counter() - began:.1f} s")
    return ", ".join(seconds)


def through_run(files, preset):
    results, folder = [], files[0].parent

    def denoise():
        from napari_bnn_denoise import run

        results.extend(run(file, preset=preset) for file in files)

    return timed(
        denoise=denoise,
        save=lambda: [result.save(folder / "saved") for result in results],
        measure=lambda: results[0].measure(cells(results[0].source.plane_shape)),
        report=lambda: results[0].report.draw(folder / "report.png"),
    )


def through_command(files, preset):
    def command():
        from napari_bnn_denoise.command.main import main

        main([*map(str, files), "-o", str(files[0].parent / "out"), "--preset", preset])

    return timed(denoise=command, again=command)


def through_widget(files, preset, cancel_after=None):
    import napari
    from qtpy.QtCore import QEventLoop, QTimer
    from qtpy.QtWidgets import QFileDialog

    from napari_bnn_denoise.stacks.lazy import as_dask
    from napari_bnn_denoise.stacks.opening import open_stack

    viewer, stack = napari.Viewer(), open_stack(files[0])
    viewer.add_image(as_dask(stack.data, stack.axes), name="stack", contrast_limits=(100, 250), multiscale=False)
    widget = viewer.window.add_plugin_dock_widget("napari-bnn-denoise", "Denoise")[1]
    widget.form.quality.value, widget.form.axes.value = preset, stack.axes
    QFileDialog.getExistingDirectory = lambda *_: str(files[0].parent / "from the widget")
    loop, timer, ticks = QEventLoop(), QTimer(interval=10), []

    def tick():
        loaded = hasattr(sys.modules.get("napari_bnn_denoise.job"), "Job")
        ticks.append((time.perf_counter(), loaded, len(viewer.layers) > 1))
        if cancel_after and ticks[-1][0] - ticks[0][0] > cancel_after:
            widget.cancel.native.click()
        if not widget.busy:
            loop.quit()

    def press(button):
        return lambda: (button.native.click(), tick(), timer.start(), loop.exec(), timer.stop())

    timer.timeout.connect(tick)
    QTimer.singleShot(1500, loop.quit)
    loop.exec()
    said = timed(denoise=press(widget.denoise))
    times, loaded, shown = np.array(ticks).T
    if panel := widget.results.outcome and widget.results:
        panel.regions.value = viewer.add_labels(cells(stack.plane_shape))
        said += ", " + timed(save=press(panel.save), measure=press(panel.measure), report=press(panel.report))
    viewer.close()
    ready = loaded.argmax()
    return (
        f"{said}; preview {times[shown.argmax()] - times[ready]:.1f} s after torch loaded; "
        f"longest stall after that {np.diff(times)[ready:].max():.2f} s"
    )


WAYS = {
    "run": through_run,
    "command": through_command,
    "widget": through_widget,
    "widget-20s": lambda files, preset: through_widget(files, preset, 20),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", default=USUAL_AND_TENFOLD.split())
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=["run", "command", "widget"])
    parser.add_argument("--preset", default="default")
    parser.add_argument("--child", type=Path, nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        details = WAYS[options.ways[0]](options.child, options.preset)
        status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        print(f"peak {int(status['VmHWM'].split()[0]) / 1e6:.2f} GB; {details}")
        return
    for described in options.inputs:
        with tempfile.TemporaryDirectory() as folder:
            files = write_input(Path(folder), described)
            for way in options.ways:
                if len(files) == 1 or not way.startswith("widget"):  # the widget takes one layer
                    child = [sys.executable, __file__, "--ways", way, "--preset", options.preset, "--child", *files]
                    print(described, way, subprocess.check_output(child, text=True).splitlines()[-1], flush=True)


if __name__ == "__main__":
    main()
