"""The dock widget: it starts runs and passes their events on to the layers."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from magicgui.widgets import Container, ProgressBar
from napari.layers import Shapes
from qtpy.QtCore import QTimer

from ..errors import explain
from ..events import Control, Preview, Progress
from ..settings import PRESETS
from ..stacks.stack import Place
from . import layers, runs
from .form import Form, in_words
from .parts import LearningCurve, button, plain_text, row
from .results import Results
from .source import Source
from .task import Task


class DenoiseWidget(Container):
    def __init__(self, napari_viewer: Any) -> None:
        # napari hands over a proxy, on which identity checks and weak references fail.
        viewer = self._viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self._task: Task | None = None
        self._running: Source | None = None
        self._outcome: runs.Outcome | None = None
        self._arriving: Iterator[None] = iter(())
        self._control, self._origin, self._role = Control(), Place(), "preview"

        self.form = Form(viewer)
        self.denoise = button("Denoise", "Learn from the image and denoise all of it.", self.start)
        self.try_plane = button(
            "Try on plane", "Denoise only the plane that you see.", lambda: self._try(rectangle=False)
        )
        self.try_rectangle = button(
            "Try on rectangle", "Denoise only the last shape that you drew.", lambda: self._try(rectangle=True)
        )
        self.stop = button("Stop", "Stop learning, and finish with what has been learnt.", self._stop)
        self.cancel = button("Cancel", "Stop, and discard this run.", self._cancel)
        self.progress, self.message, self.curve = ProgressBar(name="progress"), plain_text("message"), LearningCurve()
        self.results = Results(viewer, self._background, self._say, self._refine)
        self._trials, self._brakes = row(self.try_plane, self.try_rectangle), row(self.stop, self.cancel)
        super().__init__(
            widgets=[self.form, self.denoise, self._trials, self._brakes, self.progress, self.message, self.results],
            labels=False,
        )
        layout = self.native.layout()
        layout.insertWidget(layout.indexOf(self.message.native), self.curve)
        layout.addStretch()
        self.denoise.native.setStyleSheet("font-weight: bold; padding: 7px")

        self._connections = [
            (viewer.layers.events.inserted, self._on_layer_added),
            (viewer.layers.events.removed, self._on_layer_removed),
            (viewer.layers.selection.events.active, self._on_active_layer),
            (viewer.dims.events.point, self._on_view_moved),
            (viewer.scene.camera.events.center, self._on_view_moved),
            (viewer.cursor.events.position, self._on_cursor_moved),
        ]
        for emitter, handler in self._connections:
            emitter.connect(handler)
        self.form.image.changed.connect(self._on_image_chosen)
        self.native_parent_changed.connect(self._on_parent_changed)
        self.native.destroyed.connect(functools.partial(DenoiseWidget._leave, self))
        self.results.present(None)
        self._show_busy(False)
        self._on_active_layer()
        self._on_image_chosen()

    @property
    def busy(self) -> bool:
        return self._task is not None

    def start(self) -> None:
        def prepare(source: Source) -> Callable[[], Iterator[Any]]:
            return functools.partial(
                runs.denoise, source, self.form.settings, self.form.model_path, self._control, self.form.work_path
            )

        self._run(self._chosen_source, prepare, "preview")

    def _refine(self) -> None:
        outcome, settings = self.results.outcome, self.form.settings
        assert outcome
        if settings.preset == "instant":
            settings = replace(settings, preset="default")
        settings = replace(settings, steps=settings.steps or PRESETS[settings.preset].steps)
        self._run(
            lambda: outcome.source,
            lambda source: functools.partial(
                runs.denoise, source, settings, outcome.result.model, self._control, self.form.work_path
            ),
            "preview",
        )

    def _try(self, *, rectangle: bool) -> None:
        def prepare(source: Source) -> Callable[[], Iterator[Any]]:
            drawn = [layer for layer in self._viewer.layers if isinstance(layer, Shapes) and layer.data]
            if rectangle and not drawn:
                raise ValueError("Add a Shapes layer and draw a rectangle first.")
            part, region, self._origin = source.trial(self._viewer, drawn[-1] if rectangle else None)
            self._control.focus = region.place
            return functools.partial(
                runs.try_out, part, region, self.form.settings, self.form.model_path, self._control
            )

        self._run(self._chosen_source, prepare, "trial")

    def _chosen_source(self) -> Source:
        if self.form.image.value is None:
            raise ValueError("Open an image first, or try File > Open Sample > BNN Denoise.")
        return Source.of(self.form.image.value, self.form.axes.value)

    def _run(
        self, find_source: Callable[[], Source], prepare: Callable[[Source], Callable[[], Iterator[Any]]], role: str
    ) -> None:
        if self.busy:
            return
        try:
            source = find_source()
            self._control, self._origin, self._role = Control(focus=source.focus(self._viewer)), {}, role
            work = prepare(source)
        except (ValueError, TypeError, OSError) as error:
            self._say(explain(error))
            return
        layers.remove(self._viewer, source, "trial")
        self._running, self.curve.points = source, []
        self._begin("Starting…", work, self._on_event)

    def _background(self, message: str, work: Callable[[], Any], then: Callable[[Any], None]) -> None:
        def once() -> Iterator[Any]:
            yield work()

        def done(value: Any) -> None:
            self._say("")
            then(value)

        if not self.busy:
            self._begin(message, once, done)

    def _begin(self, message: str, work: Callable[[], Iterator[Any]], on_event: Callable[[Any], Any]) -> None:
        self._say(message)
        self._show_busy(True)
        self._task = Task(work, on_event, self._say, self._on_end)

    def _on_event(self, event: Any) -> None:
        source = self._running
        assert source
        if isinstance(event, Progress):
            self.progress.max, self.progress.value = event.total, event.done
            self._say(f"{event.stage}: about {in_words(event.seconds_left)} left")
            self.stop.enabled = event.miss is not None and not self._control.stop.is_set()
            if event.miss is not None:
                self.curve.add(event.done / event.total, event.miss)
                self.curve.show()
        elif isinstance(event, Preview):
            layers.show_preview(self._viewer, source, event, self._origin, self._role)
        elif isinstance(event, str):
            self._say(event)
        else:
            self._arriving = layers.show_result(self._viewer, event, noise=self.form.noise_map.value)
            self._outcome = event
            report = event.result.report
            if report.steps and event.from_settings and source.layer is self.form.image.value:
                self.form.took(report.settings, report.seconds)
            self._say(f"Done in {in_words(report.seconds)}.")

    def _on_end(self) -> None:
        """Adds the result's layers one at a time, returning to the event loop after each."""
        if self._task is None:
            return
        try:
            for _ in self._arriving:
                QTimer.singleShot(1, self._on_end)
                return
        except Exception as error:
            self._say(explain(error))
        if self._outcome:
            self.results.present(self._outcome)
        if self._running:
            layers.remove(self._viewer, self._running, "preview")
        self._task = self._running = self._outcome = None
        self._show_busy(False)

    def _stop(self) -> None:
        self._control.stop.set()
        self.stop.enabled = False

    def _cancel(self) -> None:
        if self._task and self._running and not self._outcome:
            self._task.cancel()
            self._say("Cancelled.")
            if self._role == "trial":
                layers.remove(self._viewer, self._running, "trial")

    def _say(self, text: str) -> None:
        self.message.value, self.message.visible = text, bool(text)

    def _show_busy(self, busy: bool) -> None:
        for control in (self.form, self.results, self.denoise, self._trials):
            control.enabled = not busy
        self._brakes.visible = self.progress.visible = self._running is not None
        # An animated bar would repaint the whole window all the time, which takes a core without a graphics card.
        self.progress.value, self.stop.enabled = 0, True
        self.curve.hide()

    def _on_image_chosen(self) -> None:
        try:
            stack = Source.of(self.form.image.value).stack if self.form.image.value is not None else None
        except (ValueError, TypeError) as error:
            stack = None
            self._say(explain(error))
        self.form.axes.value = stack.axes if stack else ""
        if stack:
            self.form.expect(math.prod(stack.shape), math.prod(stack.plane_shape))

    def _on_active_layer(self) -> None:
        """Follow the user's selection. One of our own layers stands for its source."""
        layer = self._viewer.layers.selection.active
        if layer is None or self.busy:
            return
        if outcome := layers.outcomes.get(layer):
            self.results.present(outcome)
            layer = outcome.source.layer
        self.form.reset_choices()
        if any(layer is choice for choice in self.form.image.choices):
            self.form.image.value = layer

    def _on_layer_added(self, event: Any) -> None:
        if layers.is_output(event.value):
            event.value.events.visible.connect(self._label_units)
        self.reset_choices()

    def _on_layer_removed(self, event: Any) -> None:
        if self._running and event.value is self._running.layer:
            self._cancel()
        outcome = self.results.outcome
        if outcome and not any(layers.outcomes.get(layer) is outcome for layer in self._viewer.layers):
            self.results.present(None)
        self.reset_choices()
        self._label_units()

    def _label_units(self) -> None:
        layers.label_units(self._viewer)

    def _on_view_moved(self) -> None:
        if self._running and self._role == "preview" and self._running.layer in self._viewer.layers:
            self._control.focus = self._running.focus(self._viewer)

    def _on_cursor_moved(self) -> None:
        outcome = self.results.outcome
        if outcome and len(position := self._viewer.cursor.position) >= outcome.source.layer.ndim:
            self.results.read_cursor(position)

    def _on_parent_changed(self, parent: Any) -> None:
        if parent is None:  # the dock was closed
            running = self._running
            self._leave()
            if running:
                layers.remove(self._viewer, running, "preview")

    def _leave(self, *_: Any) -> None:
        """End any run and let go of the viewer. Touches no Qt control, as those may be gone."""
        if self._task:
            self._task.abandon()
        self._task = self._running = self._outcome = self.results.outcome = None
        self._arriving = iter(())
        for emitter, handler in self._connections:
            emitter.disconnect(handler)
