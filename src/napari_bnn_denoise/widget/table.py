"""Measurements of a Labels or Shapes layer, shown as a table and saved as CSV."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Shapes

from ..stacks.files import whole_file
from .runs import Outcome

Columns = dict[str, list[Any]]


def prepare_measurement(outcome: Outcome, layer: Any) -> Callable[[], Columns]:
    """Read the layer now, in the main thread, and return the slow part for a worker."""
    stack, features = outcome.source.stack, layer.features
    if isinstance(layer, Shapes):  # a shape stands on every plane
        if not layer.data:
            raise ValueError(f"{layer.name} has no shapes. Draw one around what you want to measure.")
        outlines = [outcome.source.outline(layer, index) for index in range(len(layer.data))]
        drawn = Shapes(outlines, shape_type=layer.shape_type).to_labels(stack.plane_shape)
        labels: Callable[[], Any] = drawn.copy if stack.axes.index("Y") < stack.axes.index("X") else drawn.transpose
        numbers = range(1, len(features) + 1)
    else:
        labels = outcome.source.align(layer)
        numbers = features.get("index", features.index)
    names = dict(zip(numbers, map(str, features["name"]), strict=True)) if "name" in features else {}

    def measure() -> Columns:
        columns = {name: column.tolist() for name, column in outcome.result.measure(labels()).items()}
        if stack.calibration.channel_names and "channel" in columns:
            columns["channel"] = [stack.calibration.channel_names[index] for index in columns["channel"]]
        named = {"name": [names.get(label, "") for label in columns["label"]]} if names else {}
        return named | columns | {"image": [stack.name] * len(columns["label"])}

    return measure


def rounded(columns: Columns, rows: int) -> Columns:
    return {
        name: [float(f"{cell:.5g}") if isinstance(cell, float) else cell for cell in column[:rows]]
        for name, column in columns.items()
    }


def save_csv(columns: Columns, path: Path) -> None:
    """Text is quoted, and text that a spreadsheet would run as a formula gets an apostrophe."""

    def safe(cell: Any) -> Any:
        if isinstance(cell, str):
            return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) or cell[:1] in ("\t", "\r") else cell
        return None if np.isnan(cell) else cell

    with whole_file(path) as partial, partial.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(columns)
        writer.writerows(map(safe, row) for row in zip(*columns.values(), strict=True))
