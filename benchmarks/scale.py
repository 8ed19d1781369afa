"""Time and peak memory through `run()`, the command and the widget, each in a fresh process.

Sizes are FRAMESxSIDE. The widget needs a screen; it also reports how long the viewer stalls.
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


def write_stack(path, frames, side):
    scene = samples.draw_cells(512, 8)
    stack = tifffile.memmap(
        path, shape=(frames, side, side), dtype=np.uint16, photometric="minisblack", metadata={"axes": "TYX"}
    )
    exposures = [samples.record(scene[number % 8], number) for number in range(64)]
    for number, (frame, top, left) in enumerate(
        itertools.product(range(frames), range(0, side, 512), range(0, side, 512))
    ):
        stack[frame, top : top + 512, left : left + 512] = exposures[number % 64][: side - top, : side - left]
    stack.flush()


def through_run(path, preset):
    from napari_bnn_denoise import run

    return f"{run(path, preset=preset).report.seconds:.1f} s after imports"


def through_command(path, preset):
    from napari_bnn_denoise.command.main import main

    main([str(path), "-o", str(path.parent / "out"), "--preset", preset, "--overwrite"])
    return ""


def through_widget(path, preset, cancel_after=None):
    import napari
    from qtpy.QtCore import QEventLoop, QTimer

    from napari_bnn_denoise.stacks.lazy import as_dask
    from napari_bnn_denoise.stacks.opening import open_stack

    viewer, stack = napari.Viewer(), open_stack(path)
    viewer.add_image(as_dask(stack.data, stack.axes), name="stack", contrast_limits=(100, 250), multiscale=False)
    widget = viewer.window.add_plugin_dock_widget("napari-bnn-denoise", "Denoise")[1]
    widget.form.quality.value = preset
    loop, timer, ticks = QEventLoop(), QTimer(interval=10), []

    def tick():
        loaded = hasattr(sys.modules.get("napari_bnn_denoise.job"), "Job")
        ticks.append((time.perf_counter(), loaded, len(viewer.layers) > 1))
        if cancel_after and ticks[-1][0] - ticks[0][0] > cancel_after:
            widget.cancel.native.click()
        if not widget.busy:
            loop.quit()

    timer.timeout.connect(tick)
    QTimer.singleShot(1500, lambda: (widget.start(), tick(), timer.start()))
    loop.exec()
    times, loaded, shown = np.array(ticks).T
    gaps, ready = np.diff(times), loaded.argmax()
    viewer.close()
    return (
        f"{times[-1] - times[0]:.1f} s from the click; preview {times[shown.argmax()] - times[ready]:.1f} s after "
        f"torch loaded; longest stall {gaps[:ready].max():.2f} s before that and {gaps[ready:].max():.2f} s after"
    )


WAYS = {
    "run": through_run,
    "command": through_command,
    "widget": through_widget,
    "widget-20s": lambda path, preset: through_widget(path, preset, 20),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["1x512", "10x512", "100x512"])
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=["run", "command", "widget"])
    parser.add_argument("--preset", default="default")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        details = WAYS[options.ways[0]](options.child, options.preset)
        status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        print(f"peak {int(status['VmHWM'].split()[0]) / 1e6:.2f} GB; {details}")
        return
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            write_stack(path := Path(folder, "stack.tif"), *map(int, size.split("x")))
            for way in options.ways:
                began = time.perf_counter()
                said = subprocess.check_output(
                    [sys.executable, __file__, "--child", path, "--ways", way, "--preset", options.preset], text=True
                )
                print(f"{size} {way}: {time.perf_counter() - began:.1f} s in all; {said.splitlines()[-1]}", flush=True)


if __name__ == "__main__":
    main()
