"""Small controls that the panels share."""

from collections.abc import Callable
from typing import Any

from magicgui.widgets import Container, Label, PushButton, Widget
from qtpy.QtCore import QPointF, Qt
from qtpy.QtGui import QColor, QPainter, QPen, QPolygonF
from qtpy.QtWidgets import QSizePolicy, QWidget


def button(text: str, tooltip: str, action: Callable[[], Any]) -> PushButton:
    made = PushButton(text=text, tooltip=tooltip, name=text.lower().strip("…").replace(" ", "_"))
    made.clicked.connect(lambda: action())
    return made


def group(*widgets: Widget, layout: str = "vertical", labels: bool = False) -> Container:
    made = Container(widgets=widgets, layout=layout, labels=labels)
    made.margins = (0, 0, 0, 0)
    return made


def row(*widgets: Widget) -> Container:
    return group(*widgets, layout="horizontal")


def plain_text(name: str) -> Label:
    """Wraps, and shows markup in a layer's or a file's name as it is."""
    label = Label(name=name)
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    label.native.setWordWrap(True)
    label.native.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Minimum)
    return label


class LearningCurve(QWidget):
    """How far predictions of hidden pixels miss, over the steps. Noise alone makes that about 1."""

    def __init__(self) -> None:
        super().__init__()
        self.points: list[tuple[float, float]] = []
        self.setFixedHeight(72)
        self.setToolTip(
            "The miss on hidden pixels, over the noise. It levels off near 1, since noise cannot be predicted."
        )

    def add(self, share: float, miss: float) -> None:
        if self.points and share - self.points[-1][0] < 1 / 400:
            return
        self.points.append((share, 0.7 * self.points[-1][1] + 0.3 * miss if self.points else miss))
        self.update()

    def paintEvent(self, event: Any) -> None:
        misses = [miss for _, miss in self.points] or [1.0]
        low, high = min(0.95, *misses), max(1.25, *misses)
        top = self.fontMetrics().height() + 2

        def at(share: float, miss: float) -> QPointF:
            return QPointF(share * (self.width() - 1), top + (high - miss) / (high - low) * (self.height() - top - 2))

        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(QPen(QColor("gray"), 1, Qt.PenStyle.DashLine))
        painter.drawLine(at(0, 1), at(1, 1))
        painter.setPen(self.palette().windowText().color())
        painter.drawText(0, top - 5, f"Miss on hidden pixels: {misses[-1]:.2f} × noise" if self.points else "")
        painter.setPen(QPen(QColor("#2a9df4"), 2))
        painter.drawPolyline(QPolygonF([at(*point) for point in self.points]))
        painter.end()
