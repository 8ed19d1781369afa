"""The report as one page."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

if TYPE_CHECKING:
    from .report import Report


def draw_page(report: Report, raw: np.ndarray, denoised: np.ndarray, uncertainty: np.ndarray) -> Figure:
    """Shows the first channel, in the middle of its middle plane."""
    channel = report.channels[0]
    known = denoised[np.isfinite(denoised)]
    low, high = np.percentile(known, [0.1, 99.9]) if known.size else (0, 0)
    reach = 3 * channel.sigma or 1
    figure = Figure((12.5, 8), dpi=130, layout="constrained")
    panels = figure.subplots(2, 3).ravel()
    pictures = (
        ("Input", raw, "gray", low, high),
        ("Denoised", denoised, "gray", low, high),
        ("Residual: input − denoised", raw - denoised, "RdBu_r", -reach, reach),
        (
            "Uncertainty (one standard deviation)",
            uncertainty,
            "viridis",
            0,
            np.percentile(np.nan_to_num(uncertainty), 99.5),
        ),
    )
    for panel, (title, picture, colours, black, white) in zip(panels, pictures, strict=False):
        figure.colorbar(panel.imshow(picture, cmap=colours, vmin=black, vmax=white), shrink=0.8, pad=0.02)
        panel.set_title(title)
        panel.set_axis_off()

    panels[4].plot(channel.brightness, channel.variance, "o", label="measured")
    if channel.gain is not None:
        line = channel.gain * np.array(channel.brightness) + (channel.intercept or 0)
        panels[4].plot(channel.brightness, line, label=f"gain {channel.gain:.3g}")
    panels[4].set(title="Noise against brightness", xlabel="brightness", ylabel="variance", ylim=(0, None))
    panels[4].legend()
    lines = [wrapped for line in str(report).splitlines()[2:] for wrapped in textwrap.wrap(line, 58) or [""]]
    panels[5].text(0, 1, "\n".join(lines[:32]), va="top", fontsize=8, parse_math=False)
    panels[5].set_axis_off()
    figure.suptitle(f"{report.name}\n{report.verdict}", parse_math=False)
    return figure
