"""`run`, the one function that scripts need."""

import contextlib
import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import __version__
from .job import Job
from .model.model import Model
from .result import Result
from .settings import Settings
from .stacks.canvas import Canvas
from .stacks.destination import Destination
from .stacks.opening import open_stack
from .stacks.stack import Stack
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
        The same seed gives the same result on the same machine.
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
    job = Job(settings, model if model is None or isinstance(model, Model) else Model.load(model))
    with connect(client) as connected:
        if out is None:
            result = follow(job.run(stack, Canvas(stack), connected), stack.name)
            assert result
            return result
        destination = Destination(Path(out), stack.name, overwrite=overwrite)
        result = run_to_disk(job, stack, destination, connected)
    return replace(result, images=destination.reopen(stack))


def run_to_disk(job: Job, stack: Stack, destination: Destination, client: Any = None) -> Result:
    """Stream a run to files, resuming it if the same one was interrupted.

    The result's own images are gone on return; the files hold them.
    """
    identity = identify(job, stack)
    resuming = Canvas.holds(destination.workspace, identity)
    replace(destination, overwrite=destination.overwrite or resuming).check(stack, 0 if resuming else 16)
    canvas = Canvas(stack, destination.workspace, identity)
    result = follow(job.run(stack, canvas, client), stack.name)
    assert result
    result = replace(result, report=replace(result.report, identity=identity))
    destination.write(stack, canvas.images, result.report.to_json())
    canvas.discard()
    return result


def identify(job: Job, stack: Stack) -> str | None:
    """A hash of all that a result depends on; None for an array, which may change unseen."""
    if not stack.files:
        return None
    files = [file for path in stack.files for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    stamps = [(str(file), status.st_size, status.st_mtime_ns) for file in files for status in [file.stat()]]
    facts = (__version__, stamps, stack.name, stack.axes, replace(job.settings, device="auto"), job.model.name)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def connect(client: Any) -> contextlib.AbstractContextManager[Any]:
    """A client of our own for an address, closed afterwards; anything else as it is."""
    if not isinstance(client, str):
        return contextlib.nullcontext(client)
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError("A cluster needs the package 'distributed'. Install it with pip or conda.") from error
    return Client(client, set_as_default=False)  # type: ignore[no-any-return]
