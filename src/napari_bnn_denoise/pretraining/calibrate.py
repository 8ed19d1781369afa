"""Fits the uncertainty to the real error of the whole pipeline, on drawn scenes that training never saw."""

from dataclasses import replace

import numpy as np
import torch
from scipy import stats

from ..job import Job
from ..model.model import UNCALIBRATED, ErrorCalibration, Model
from ..settings import PRESETS, Settings
from ..stacks.canvas import Canvas
from ..stacks.stack import Stack
from ..terminal import follow
from .dice import Dice
from .examples import draw_examples
from .scenes import Studio

SEED = 2**40  # beyond the seeds of all rounds
SIDE = 224
EXTREME = 0.02  # of the scenes, at either end. A black field is so certain that any error there is a large one.
COVERED = 0.9


def calibrate(model: Model, scenes: int, device: torch.device) -> ErrorCalibration:
    """The likeliest mix of the learnt and the Monte Carlo variance, scaled so that 90% intervals hold 90% of errors.

    Every eighth scene goes through learning, and the others through none.
    """
    studio, rows = Studio(Dice(SEED, device)), []
    for number in range(scenes):
        example = draw_examples(studio, 1, SIDE)
        stack = Stack(example.values[0, 0].cpu().numpy(), "YX")
        settings = Settings(steps=0 if number % 8 else PRESETS["default"].steps, device=str(device))
        result = follow(
            Job(settings, replace(model, calibration=UNCALIBRATED)).run(stack, Canvas(stack)), "calibration"
        )
        assert result
        error = result.denoised - example.truth[0, 0].cpu().numpy()
        usable = (result.uncertainty > 0) & (stack.data < stack.data.max())
        rows.append([item[usable][::7] for item in (error**2, result.uncertainty**2, result.mc_variance)])
    rows = [[item.astype(float) for item in row] for row in rows if row[0].size]

    def surprise(ratio: float) -> float:
        """How unlikely the errors are if each scene gets its own scale."""
        shapes = [learnt + ratio * spread for _, learnt, spread in rows]
        scale = [np.mean(np.minimum(row[0] / shape, 50)) for row, shape in zip(rows, shapes, strict=True)]
        each = [np.mean(np.log(own * shape / row[1])) for own, shape, row in zip(scale, shapes, rows, strict=True)]
        return float(stats.trim_mean(each, EXTREME))

    ratio = min(np.geomspace(0.25, 32, 15).tolist(), key=surprise)
    squares = np.concatenate([error / (learnt + ratio * spread) for error, learnt, spread in rows])
    scale = float(np.quantile(squares, COVERED) / stats.chi2.ppf(COVERED, 1))
    of_learnt, of_spread = round(scale, 3), round(scale * ratio, 3)
    # Most pixels lie in flat areas, but most of the error in bright ones, so the total needs its own factor.
    totals = [row[0].sum() / (of_learnt * row[1] + of_spread * row[2]).sum() for row in rows]
    return ErrorCalibration(of_learnt, of_spread, round(float(np.median(totals)), 3))
