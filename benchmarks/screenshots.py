"""Redraw the manual's screenshots into a folder, from the drawn sample. Needs a screen."""

import sys
import time
from pathlib import Path

import napari
from qtpy.QtWidgets import QApplication


def wait(until, seconds=0.5):
    deadline = time.monotonic() + seconds
    while not until() or time.monotonic() < deadline:
        QApplication.processEvents()
        time.sleep(0.01)


def main(folder):
    viewer = napari.Viewer()
    viewer.window.resize(1280, 760)
    viewer.theme = "dark"
    viewer.open_sample("napari-bnn-denoise", "cells")[0].contrast_limits = (100, 230)
    widget = viewer.window.add_plugin_dock_widget("napari-bnn-denoise", "Denoise")[1]
    widget.start()
    wait(lambda: len(widget.curve.points) > 7)
    viewer.window.screenshot(str(folder / "learning.png"), flash=False)
    wait(lambda: not widget.busy)
    viewer.layers["cells uncertainty"].visible = True
    widget.results.residual.native.click()
    widget.results.side_by_side.value = True
    viewer.scene.camera.zoom *= 2.6
    viewer.cursor.position = (256, 256)
    wait(lambda: True)
    viewer.window.screenshot(str(folder / "result.png"), flash=False)
    viewer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
