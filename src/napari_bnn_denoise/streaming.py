"""Runs that go straight to files, so that memory stays flat and an interrupted run resumes."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from . import __version__
from .job import Job
from .result import Result
from .stacks.canvas import PIXEL_BYTES, Canvas
from .stacks.destination import Destination
from .stacks.stack import Stack
from .terminal import follow


class RunToDisk:
    def __init__(self, job: Job, stack: Stack, destination: Destination) -> None:
        self.job, self.stack, self.destination = job, stack, destination
        # An array has no identity, because it may change unseen.
        self.identity = fingerprint(job, [stack], destination.keep_dtype) if stack.files else None

    @property
    def is_done(self) -> bool:
        """Whether this very run has left all its files."""
        return all(path.exists() for path in self.destination.paths) and self._was_written()

    def finish(self, client: Any = None) -> Result:
        """The result's own images are gone on return; the files hold them."""
        stack, destination = self.stack, self.destination
        with destination.locked():
            resuming = Canvas.holds(destination.workspace, self.identity)
            overwrite = destination.overwrite or resuming or self._was_written()
            replace(destination, overwrite=overwrite).check(stack, 0 if resuming else PIXEL_BYTES)
            canvas = Canvas(stack, destination.workspace, self.identity)
            try:
                result = follow(self.job.run(stack, canvas, client), stack.name)
            except BaseException:
                if not Canvas.holds(destination.workspace, self.identity):
                    canvas.discard()
                raise
            assert result
            result = replace(result, report=replace(result.report, identity=self.identity))
            destination.write(stack, canvas.images, result.report.to_json())
            canvas.discard()
        return result

    def _was_written(self) -> bool:
        try:
            written = json.loads(self.destination.report.read_text("utf-8"))["identity"]
        except (OSError, ValueError, KeyError, TypeError):
            return False
        return self.identity is not None and written == self.identity


def fingerprint(job: Job, stacks: Sequence[Stack], *more: object) -> str:
    """A hash of all that a job's results depend on."""
    paths = [path for stack in stacks for path in stack.files]
    files = [file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    stamps = [(str(file), status.st_size, status.st_mtime_ns) for file in files for status in [file.stat()]]
    layouts = [(stack.name, stack.axes) for stack in stacks]
    facts = (__version__, stamps, layouts, replace(job.settings, device="auto"), job.model.name, more)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
