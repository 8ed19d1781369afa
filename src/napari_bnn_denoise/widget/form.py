"""The controls that say what to run."""

import math
from pathlib import Path
from typing import Any

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, ComboBox, Container, FileEdit, LineEdit, SpinBox
from napari.layers import Image
from qtpy.QtCore import QRegularExpression
from qtpy.QtGui import QRegularExpressionValidator
from qtpy.QtWidgets import QComboBox, QLabel

from ..settings import PRESETS, Settings
from . import layers
from .parts import button, group

# Seconds on two cores with bfloat16; each finished run corrects them for the machine at hand.
STEP, PIXEL_PASS, PAPER_PIXEL_PASS = 0.025, 2e-7, 1.2e-6
WORK_TIP = "Where results that are too large for memory are kept until you save them. They take 16 bytes a pixel."
AXES_TIP = (
    "One letter for each dimension: T time, Z depth, C channel, R position, S colours of RGB.\n"
    "Neighbours along T and Z inform each other; channels stay apart."
)


def shrinkable(combo: ComboBox) -> ComboBox:
    """A long layer name must not widen the dock."""
    combo.native.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    combo.native.setMinimumContentsLength(8)
    return combo


def in_words(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds > 1.5 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{math.ceil(seconds)} s"


def _chosen_path(chooser: FileEdit) -> Path | None:
    text = chooser.line_edit.value.strip()
    return Path(text).expanduser().resolve() if text else None


class Form(Container):
    def __init__(self, viewer: Any) -> None:
        self._pixels, self._plane, self._slowness = 512 * 512, 512 * 512, 1.0

        def images(_: Any) -> list[tuple[str, Any]]:
            inputs = (layer for layer in viewer.layers if isinstance(layer, Image) and not layers.is_output(layer))
            return [(layer.name, layer) for layer in inputs]

        self.image = shrinkable(ComboBox(name="image", label="Image", choices=images, tooltip="The layer to denoise."))
        self.axes = LineEdit(name="axes", label="Axes", tooltip=AXES_TIP)
        self.quality = shrinkable(ComboBox(name="quality", label="Quality", choices=list(PRESETS), value="default"))
        self.quality.tooltip = (
            "Instant does not learn. Default and Best learn from your image.\n"
            "Paper is the published recipe, and very slow without a GPU."
        )
        self.noise_map = CheckBox(
            name="noise_map", text="Add a noise map", tooltip="Adds a layer with the variance of the raw image's noise."
        )
        self.steps = LineEdit(
            name="steps", label="Steps", tooltip="How long to learn. Leave it empty to follow Quality."
        )
        self.steps.native.setPlaceholderText("automatic")
        self.steps.native.setValidator(QRegularExpressionValidator(QRegularExpression("[0-9]{0,8}"), self.steps.native))
        self.seed = SpinBox(name="seed", label="Seed", max=2**31 - 1, tooltip="The same seed gives the same result.")
        self.device = ComboBox(
            name="device",
            label="Device",
            choices=["auto", "cpu", "cuda", "mps"],
            tooltip="Auto takes a graphics card if there is one.",
        )
        self.context = CheckBox(
            name="context",
            text="Use neighbouring planes",
            value=True,
            tooltip="Untick to denoise each plane and colour on its own.",
        )
        self.model = FileEdit(
            name="model",
            label="Model",
            filter="*.safetensors",
            nullable=True,
            tooltip="Apply a saved model instead of learning.",
        )
        self.work = FileEdit(
            name="work", label="Folder", mode=FileDialogMode.EXISTING_DIRECTORY, nullable=True, tooltip=WORK_TIP
        )
        for chooser, empty in ((self.model, "learn a new one"), (self.work, "the temporary folder")):
            chooser.choose_btn.text, chooser.line_edit.min_width = "…", 40
            chooser.line_edit.native.setPlaceholderText(empty)
        self.advanced = group(self.steps, self.seed, self.device, self.model, self.work, self.context, labels=True)
        self.fold = button("▸ Advanced", "Settings that few runs need.", self._toggle_advanced)
        self.fold.native.setStyleSheet("text-align: left; background: transparent")
        self.advanced.visible = False
        simple = group(self.image, self.axes, self.quality, self.noise_map, labels=True)
        super().__init__(widgets=[simple, self.fold, self.advanced], labels=False)
        for label in self.native.findChildren(QLabel):
            label.setStyleSheet("min-width: 3.7em")
        self.margins = (0, 0, 0, 0)
        self._show_times()

    @property
    def settings(self) -> Settings:
        steps = int(self.steps.value) if self.steps.value else None
        return Settings(self.quality.value, steps, self.seed.value, self.device.value, self.context.value)

    @property
    def model_path(self) -> Path | None:
        return _chosen_path(self.model)

    @property
    def work_path(self) -> Path | None:
        return _chosen_path(self.work)

    def expect(self, pixels: int, plane: int) -> None:
        self._pixels, self._plane = pixels, plane
        self._show_times()

    def took(self, settings: Settings, seconds: float) -> None:
        if settings.plan.steps:
            self._slowness = seconds / self._seconds(settings)
            self._show_times()

    def _toggle_advanced(self) -> None:
        opening = self.advanced.native.isHidden()
        self.advanced.visible, self.fold.text = opening, f"{'▾' if opening else '▸'} Advanced"

    def _seconds(self, settings: Settings) -> float:
        plan = settings.plan
        if plan.from_scratch:
            return PAPER_PIXEL_PASS * (3 * plan.steps * min(self._plane, plan.crop**2) + plan.samples * self._pixels)
        return (
            STEP * plan.steps + PIXEL_PASS * (plan.passes(in_context=self._pixels > 4 * self._plane) + 2) * self._pixels
        )

    def _show_times(self) -> None:
        for index, name in enumerate(PRESETS):
            seconds = self._slowness * self._seconds(Settings(name))
            self.quality.native.setItemText(index, f"{name.capitalize()} (about {in_words(seconds)})")

    def reset_choices(self, *_: Any) -> None:
        """napari calls this whenever layers change; the quality's texts must survive it."""
        self.image.reset_choices()
