"""Sample data, drawn here: cells with fibres and moving vesicles, at a few dozen photons a pixel."""

from typing import Any

import numpy as np
from scipy import ndimage

GAIN, OFFSET, READ_NOISE = 4.0, 100.0, 4.0


def draw_cells(side: int = 512, frames: int = 1, seed: int = 0) -> np.ndarray:
    """The clean (frames, side, side) scene, in photons."""
    random = np.random.default_rng(seed)
    rows, columns = np.mgrid[:side, :side]

    def grain(sd: float) -> np.ndarray:
        field = ndimage.gaussian_filter(random.normal(size=(side, side)), sd)
        return field / field.std()

    def scatter(points: np.ndarray, sd: float) -> np.ndarray:
        counts = np.histogramdd(points.reshape(-1, 2), bins=side, range=[(0, side)] * 2)[0]
        return ndimage.gaussian_filter(counts, sd) * 2 * np.pi * sd**2

    across = max(side // 170, 1)
    centres = (np.indices((across, across)).reshape(2, -1).T + random.uniform(0.3, 0.7, (across**2, 2))) * side / across
    distance = np.min([np.hypot(rows - row, columns - column) for row, column in centres], 0) * across / side
    nuclei = 1 / (1 + np.exp((distance + 0.01 * grain(12) - 0.14) * 250))
    cytoplasm = 1 / (1 + np.exp((distance + 0.05 * grain(20) - 0.46) * 60)) * (1 - nuclei)
    heading = random.uniform(0, 7, (len(centres), 22, 1)) + np.cumsum(
        random.normal(0, 0.015, (len(centres), 22, 500)), 2
    )
    fibres = (
        centres[:, None, None] + np.cumsum(np.stack([np.sin(heading), np.cos(heading)], -1), 2) * side / across / 900
    )
    still = 2 + nuclei * 16 * np.exp(0.25 * grain(2)) + cytoplasm * (3 + 0.8 * scatter(fibres, 1.1))
    vesicles = random.uniform(0, side, (side**2 // 900, 2)) + np.cumsum(
        random.normal(0, 0.8, (frames, side**2 // 900, 2)), 0
    )
    return np.array([still + 25 * cytoplasm * scatter(points, 1.6) for points in vesicles])


def record(photons: np.ndarray, seed: int = 0) -> np.ndarray:
    """What a 16-bit camera makes of a scene."""
    random = np.random.default_rng(seed)
    return np.round(GAIN * random.poisson(photons) + random.normal(OFFSET, READ_NOISE, photons.shape)).astype(np.uint16)


def cells() -> list[Any]:
    return [(record(draw_cells()[0]), {"name": "cells"}, "image")]


def time_lapse() -> list[Any]:
    return [(record(draw_cells(256, 24)), {"name": "vesicles", "axis_labels": ("t", "y", "x")}, "image")]
