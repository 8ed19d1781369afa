"""Runs that go straight to files, so that memory stays flat and an interrupted run resumes."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from . import __version__
from .job import Job
from .result import Result
from .stacks.canvas import Canvas
from .stacks.destination import Destination
from .stacks.stack import Stack
from .terminal import follow


def run_to_disk(job: Job, stack: Stack, destination: Destination, client: Any = None) -> Result:
    """The result's own images are gone on return; the files hold them."""
    identity = _identify(job, stack, destination)
    with destination.locked():
        resuming = Canvas.holds(destination.workspace, identity)
        ours = resuming or _was_written(destination, identity)
        replace(destination, overwrite=destination.overwrite or ours).check(stack, 0 if resuming else 16)
        canvas = Canvas(stack, destination.workspace, identity)
        try:
            result = follow(job.run(stack, canvas, client), stack.name)
        except BaseException:
            if identity is None or not canvas.done:
                canvas.discard()
            raise
        assert result
        result = replace(result, report=replace(result.report, identity=identity))
        destination.write(stack, canvas.images, result.report.to_json())
        canvas.discard()
    return result


def is_done(job: Job, stack: Stack, destination: Destination) -> bool:
    """Whether this very run has left all its files."""
    return all(path.exists() for path in destination.paths) and _was_written(
        destination, _identify(job, stack, destination)
    )


def _was_written(destination: Destination, identity: str | None) -> bool:
    try:
        return identity is not None and json.loads(destination.report.read_text("utf-8"))["identity"] == identity
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _identify(job: Job, stack: Stack, destination: Destination) -> str | None:
    """None for an array, which may change unseen."""
    return fingerprint(job, [stack], destination.keep_dtype) if stack.files else None


def fingerprint(job: Job, stacks: Sequence[Stack], *more: object) -> str:
    """A hash of all that a job's results depend on."""
    paths = [path for stack in stacks for path in stack.files]
    files = [file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    stamps = [(str(file), status.st_size, status.st_mtime_ns) for file in files for status in [file.stat()]]
    layouts = [(stack.name, stack.axes) for stack in stacks]
    facts = (__version__, stamps, layouts, replace(job.settings, device="auto"), job.model.name, more)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
