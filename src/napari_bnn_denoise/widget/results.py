"""What can be done with a finished run."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np
from magicgui.widgets import CheckBox, ComboBox, Container, Table
from napari.layers import Labels, Shapes
from qtpy.QtCore import Qt
from qtpy.QtGui import QImage, QPixmap
from qtpy.QtWidgets import (
    QApplication,
    QDialog,
    QFileDialog,
    QLabel,
    QMessageBox,
    QPlainTextEdit,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)
lazy from matplotlib.backends.backend_agg import FigureCanvasAgg

from ..errors import explain
from ..stacks.destination import Destination
from ..stacks.stack import Region
from . import layers, snippets, table
from .form import shrinkable
from .parts import button, group, plain_text, row
from .runs import Outcome

SHOWN_ROWS = 1000
Background = Callable[[str, Callable[[], Any], Callable[[Any], None]], None]


class Results(Container):
    """`background(message, work, then)` runs slow work off the main thread; `say` shows a message."""

    def __init__(
        self, viewer: Any, background: Background, say: Callable[[str], None], refine: Callable[[], None]
    ) -> None:
        self._viewer, self._background, self._say = viewer, background, say
        self.outcome: Outcome | None = None
        self.dialog: QDialog | None = None
        self.columns: table.Columns = {}
        self.verdict, self.cursor = plain_text("verdict"), plain_text("cursor")
        self.side_by_side = CheckBox(
            name="side_by_side", text="Side by side", tooltip="Show the visible layers next to each other."
        )
        self.side_by_side.changed.connect(self._tile)

        self.regions = shrinkable(
            ComboBox(name="regions", choices=self._drawn_layers, tooltip="A Labels or Shapes layer to measure.")
        )
        self.regions.native.setPlaceholderText("no regions yet")
        self.report = button(
            "Report", "The noise, the gain, and a sentence for your methods section.", self.show_report
        )
        self.residual = button(
            "Residual",
            "Add raw − denoised. It should look like noise only.",
            lambda: layers.show_residual(viewer, self._outcome),
        )
        self.refine = button("Refine", "Go on learning from where this run ended.", refine)
        self.measure = button("Measure", "Each region's mean and sum, with error bars.", self.show_measurements)
        self.save = button("Save results…", "Write the images as TIFFs, and the report.", self._choose_folder)
        self.save_model = button(
            "Save model…", "Keep what was learnt, to apply to other images.", self._choose_model_file
        )
        self.copy_python = button(
            "Copy as Python", "A script that repeats this run.", lambda: self._copy(snippets.as_python(self._outcome))
        )
        self.copy_command = button("Copy as command", "A command that repeats this run.", self._copy_command)
        rows = [
            row(self.report, self.residual, self.refine),
            self.side_by_side,
            row(self.regions, self.measure),
            row(self.save, self.save_model),
            row(self.copy_python, self.copy_command),
        ]
        super().__init__(widgets=[self.verdict, self.cursor, *rows], labels=False)
        self.margins = (0, 0, 0, 0)

    @property
    def _outcome(self) -> Outcome:
        assert self.outcome
        return self.outcome

    def _drawn_layers(self, _: Any) -> list[tuple[str, Any]]:
        return [(layer.name, layer) for layer in self._viewer.layers if isinstance(layer, Labels | Shapes)]

    def present(self, outcome: Outcome | None) -> None:
        self.outcome, self.visible = outcome, outcome is not None
        if outcome:
            report = outcome.result.report
            self.verdict.value = " ".join([report.verdict, *report.notes])
            self.refine.enabled = not all(channel.colour_camera for channel in report.channels)
            self.cursor.value = "Point at the image to read value ± uncertainty."

    def read_cursor(self, world: Any) -> None:
        if not self.outcome:
            return
        stack, images = self.outcome.source.stack, self.outcome.result.images
        point = self.outcome.source.point(world)
        if all(0 <= index < stack.sizes[axis] for axis, index in point.items()):
            pixel = Region(
                {axis: point[axis] for axis in stack.plane_axes},
                *(slice(point[axis], point[axis] + 1) for axis in "YX"),
            )
            pairs = zip(images.denoised.read(pixel).ravel(), images.uncertainty.read(pixel).ravel(), strict=True)
            self.cursor.value = "Cursor: " + ",  ".join(_with_error(*pair) for pair in pairs)

    def show_report(self) -> None:
        report = self._outcome.result.report

        def draw() -> np.ndarray:
            canvas = FigureCanvasAgg(report.draw())
            canvas.draw()
            return np.array(canvas.buffer_rgba())

        def show(pixels: np.ndarray) -> None:
            image = QImage(pixels.tobytes(), pixels.shape[1], pixels.shape[0], QImage.Format.Format_RGBA8888)
            picture, text, tabs = QLabel(), QPlainTextEdit(str(report)), QTabWidget()
            picture.setPixmap(QPixmap.fromImage(image.scaledToWidth(1100, Qt.TransformationMode.SmoothTransformation)))
            text.setReadOnly(True)
            tabs.addTab(picture, "Picture")
            tabs.addTab(text, "Text")
            self._open_dialog("Denoising report", tabs)

        self._background("Drawing the report…", draw, show)

    def show_measurements(self) -> None:
        try:
            if self.regions.value is None:
                raise ValueError("Add a Labels or Shapes layer, and mark what you want to measure.")
            measure = table.prepare_measurement(self._outcome, self.regions.value)
        except ValueError as error:
            self._say(explain(error))
            return

        def show(columns: table.Columns) -> None:
            self.columns, rows = columns, len(columns["label"])
            shown = Table(table.rounded(columns, SHOWN_ROWS))
            shown.read_only = True
            tip = "Columns that end in _std are standard errors."
            self.save_table = button(f"Save all {rows} rows as CSV…", tip, self._choose_csv)
            self._table = group(shown, self.save_table)
            self._open_dialog("Measurements", self._table.native).resize(820, 400)

        self._background("Measuring…", measure, show)

    def _open_dialog(self, title: str, content: QWidget) -> QDialog:
        if self.dialog:
            self.dialog.deleteLater()
        self.dialog = QDialog(self.native)
        self.dialog.setWindowTitle(title)
        QVBoxLayout(self.dialog).addWidget(content)
        self.dialog.show()
        return self.dialog

    def _tile(self, enabled: bool) -> None:
        self._viewer.canvas.grid.enabled = enabled
        if enabled:
            self._outcome.source.layer.visible = True
        self._viewer.reset_view()

    def _choose_folder(self) -> None:
        result = self._outcome.result
        folder = QFileDialog.getExistingDirectory(self.native, "Save the results in")
        if not folder:
            return
        replacing = any(path.exists() for path in Destination(Path(folder), result.source.name).paths)
        question = "This folder already holds results of this name. Replace them?"
        if not replacing or QMessageBox.question(self.native, "Replace?", question) == QMessageBox.StandardButton.Yes:
            save = functools.partial(result.save, folder, overwrite=replacing)
            self._background("Saving…", save, lambda paths: self._say(f"Saved {len(paths)} files in {folder}."))

    def _choose_model_file(self) -> None:
        self._save_as(snippets.SAVED_MODEL, self._outcome.result.model.save)

    def _choose_csv(self) -> None:
        self._save_as("measurements.csv", lambda path: table.save_csv(self.columns, path))

    def _save_as(self, name: str, write: Callable[[Path], None]) -> None:
        path, _ = QFileDialog.getSaveFileName(self.native, "Save as", name, f"*{Path(name).suffix}")
        if path:
            self._background("Saving…", lambda: write(Path(path)), lambda _: self._say(f"Saved {path}."))

    def _copy_command(self) -> None:
        noise = layers.find(self._viewer, self._outcome.source, "noise variance") is not None
        self._copy(snippets.as_command(self._outcome, noise=noise))

    def _copy(self, text: str) -> None:
        cast(Any, QApplication.clipboard()).setText(text)
        self._say("Copied to the clipboard.")


def _with_error(value: float, error: float) -> str:
    """Rounded to the error's second digit."""
    if not error > 0:
        return "no data" if np.isnan(value) else f"{value:g}"
    digits = max(1 - int(np.floor(np.log10(error))), 0)
    return f"{value:.{digits}f} ± {error:.{digits}f}"
