"""Fits the uncertainty to the real error of the whole pipeline, on drawn scenes that training never saw."""

from dataclasses import replace

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from ..job import Job
from ..model.model import UNCALIBRATED, ErrorCalibration, Model
from ..result import Result
from ..settings import PRESETS, Settings
from ..stacks.canvas import Canvas
from ..stacks.stack import Stack
from ..terminal import follow
from .dice import Dice
from .examples import draw_colour_examples, draw_examples
from .scenes import Studio

SEED = 2**40  # beyond the seeds of all rounds
SIDE = 224
EXTREME = 0.02  # of the scenes, at either end. A black field is so certain that any error there is a large one.
COVERED = 0.9


def calibrate_grey(model: Model, scenes: int, device: torch.device) -> ErrorCalibration:
    """The likeliest mix of the learnt and the Monte Carlo variance, scaled so that 90% intervals hold 90% of errors.

    Every eighth scene goes through learning, and the others through none.
    """
    studio, rows = Studio(Dice(SEED, device)), []
    for number in range(scenes):
        example = draw_examples(studio, 1, SIDE)
        stack = Stack(example.values[0, 0].cpu().numpy(), "YX")
        settings = Settings(steps=0 if number % 8 else PRESETS["default"].steps, device=str(device))
        rows.append(_errors(_denoise(model, stack, settings), stack, example.truth[0, 0]))
    rows = [row for row in rows if row[0].size]

    def surprise(ratio: float) -> float:
        """How unlikely the errors are if each scene gets its own scale."""
        shapes = [learnt + ratio * spread for _, learnt, spread in rows]
        scale = [np.mean(np.minimum(row[0] / shape, 50)) for row, shape in zip(rows, shapes, strict=True)]
        each = [np.mean(np.log(own * shape / row[1])) for own, shape, row in zip(scale, shapes, rows, strict=True)]
        return float(stats.trim_mean(each, EXTREME))

    ratio = min(np.geomspace(0.25, 32, 15).tolist(), key=surprise)
    squares = np.concatenate([error / (learnt + ratio * spread) for error, learnt, spread in rows])
    scale = _widening(squares)
    of_learnt, of_spread = round(scale, 3), round(scale * ratio, 3)
    # Most pixels lie in flat areas, but most of the error in bright ones, so the total needs its own factor.
    totals = [row[0].sum() / (of_learnt * row[1] + of_spread * row[2]).sum() for row in rows]
    return model.calibration._replace(learnt=of_learnt, spread=of_spread, total=round(float(np.median(totals)), 3))


def calibrate_camera(model: Model, scenes: int, device: torch.device) -> ErrorCalibration:
    """The same scale for the camera network, on the colour scenes that are given to it."""
    studio, squares = Studio(Dice(SEED, device)), []
    for _ in range(scenes):
        example = draw_colour_examples(studio, 1, SIDE)
        stack = Stack(example.values[0].movedim(0, -1).cpu().numpy(), "YXS")
        result = _denoise(model, stack, Settings(steps=0, device=str(device)))
        if result.report.channels[0].colour_camera:
            error, variance, _ = _errors(result, stack, example.truth[0].movedim(0, -1))
            squares.append(error / variance)
    return model.calibration._replace(camera=round(_widening(np.concatenate(squares)), 3) if squares else 1.0)


def _denoise(model: Model, stack: Stack, settings: Settings) -> Result:
    result = follow(Job(settings, replace(model, calibration=UNCALIBRATED)).run(stack, Canvas(stack)), "calibration")
    assert result
    return result


def _errors(result: Result, stack: Stack, truth: Tensor) -> list[np.ndarray]:
    """At a sample of the pixels: the squared error, its stated variance, and the Monte Carlo variance."""
    usable = (result.uncertainty > 0) & (stack.data < stack.data.max((0, 1)))
    maps = (result.denoised - truth.cpu().numpy()) ** 2, result.uncertainty**2, result.mc_variance
    return [item[usable][::7].astype(float) for item in maps]


def _widening(squares: np.ndarray) -> float:
    """From squared errors over their stated variances."""
    return float(np.quantile(squares, COVERED) / stats.chi2.ppf(COVERED, 1))
