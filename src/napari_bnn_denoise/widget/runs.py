"""What the worker does for each button. Only here does the widget import torch."""

import math
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..events import Control, Finished, Progress
from ..settings import Settings
from ..stacks.canvas import Canvas
from ..stacks.stack import Region, Stack
from .source import Source
lazy from ..job import Job
lazy from ..model.model import Model

if TYPE_CHECKING:  # a dataclass resolves the lazy imports that its fields name
    from ..result import Result

MOST_IN_MEMORY = 2**26  # pixels; larger results go to temporary files


@dataclass(frozen=True, eq=False)
class Outcome:
    source: Source
    result: Result
    model_path: Path | None
    from_settings: bool  # whether its settings alone reproduce it; not so after Stop or Refine
    scratch: tempfile.TemporaryDirectory[str] | None


def denoise(
    source: Source, settings: Settings, start: Model | Path | None, control: Control, work: Path | None
) -> Iterator[Any]:
    """A job's events, with an `Outcome` in place of the last."""
    job, stack = Job(settings, start, control), source.stack
    scratch = (
        tempfile.TemporaryDirectory(prefix="bnn-denoise-", dir=work)
        if math.prod(stack.shape) > MOST_IN_MEMORY
        else None
    )
    next_progress = 0.0
    for event in job.run(stack, Canvas(stack, Path(scratch.name, "images") if scratch else None)):
        if isinstance(event, Finished):
            path = start if isinstance(start, Path) else None
            yield Outcome(source, event.result, path, start is path and not control.stop.is_set(), scratch)
        elif not isinstance(event, Progress) or event.miss is not None or time.monotonic() > next_progress:
            next_progress = time.monotonic() + 0.2  # small planes finish faster than a window repaints
            yield event


def try_out(part: Stack, region: Region, settings: Settings, start: Path | None, control: Control) -> Iterator[Any]:
    yield from Job(settings, start, control).try_out(part, region)
    yield "This is a trial. Press Denoise for the whole image."
