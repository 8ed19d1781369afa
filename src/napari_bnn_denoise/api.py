"""`run`, the one function that scripts need."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from .job import Job
from .model.model import Model
from .result import Result
from .sampling.cluster import connect
from .settings import Settings
from .stacks.canvas import Canvas
from .stacks.destination import Destination
from .stacks.opening import open_stack
from .streaming import RunToDisk
from .terminal import follow


def run(
    image: Any,
    axes: str | None = None,
    preset: str = "default",
    steps: int | None = None,
    seed: int = 0,
    device: str = "auto",
    *,
    model: Model | str | os.PathLike[str] | None = None,
    series: int | None = None,
    context: bool = True,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    client: Any = None,
    estimator: str = "bayesian",
    noise_level: float | None = None,
    injected_noise: float = 0.0,
) -> Result:
    """Denoise an image or a stack, and say how far to trust each pixel.

    Parameters
    ----------
    image
        An array (NumPy, dask, zarr or alike), or the path of a TIFF, an OME-Zarr or a folder of TIFFs.
    axes
        One letter for each dimension, such as "TCYX": T time, Z depth, C channel, R position, and S
        for the colours of RGB. By default they come from the file, or else from the shape.
    preset
        "instant" does not learn, "default" and "best" adapt weights that were pretrained on drawn
        scenes, and "paper" is the published recipe from random weights, which takes days on a CPU.
    steps
        Overrides the length of learning; 0 is allowed.
    seed
        The same seed gives the same result on the same CPU. A GPU may round differently from run to run.
    device
        "auto", "cpu", "cuda", "cuda:1" or "mps".
    model
        `result.model` of an earlier run, or its file. It is applied as it is, or refined for `steps`.
    series
        Which image to take from a file that holds several, from 0.
    context
        Whether neighbours along T and Z, and the colours of RGB, inform each other.
    out
        A folder to stream the results to. They come back as dask arrays, and memory stays flat.
    overwrite
        Whether earlier results in `out` may be replaced.
    client
        A dask.distributed client or a scheduler's address, whose workers then denoise the planes.
    estimator
        "bayesian", or one of the paper's baselines with fixed weights, "map" and "mle".
    noise_level
        For "paper": the noise's standard deviation in the image's units. Estimated by default.
    injected_noise
        For "paper": the standard deviation of the noise that its variant for real cameras adds.

    Raises
    ------
    ValueError, TypeError, OSError
        For bad input, naming the cause and the cure.
    """
    settings = Settings(preset, steps, seed, device, context, estimator, noise_level, injected_noise)
    stack = open_stack(image, axes, series)
    job = Job(settings, model)
    with connect(client) as connected:
        if out is None:
            result = follow(job.run(stack, Canvas(stack), connected), stack.name)
            assert result
            return result
        destination = Destination(Path(out), stack.name, overwrite=overwrite)
        result = RunToDisk(job, stack, destination).finish(connected)
    return replace(result, images=destination.reopen(stack))
