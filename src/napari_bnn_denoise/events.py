"""What a run tells those who watch it, and what they can ask of it."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np

    from .result import Result
    from .stacks.stack import Region


class Progress(NamedTuple):
    stage: str  # "Learning" or "Denoising"
    done: int
    total: int
    seconds_left: float
    miss: float | None = None  # squared miss on hidden pixels over the noise's variance


class Preview(NamedTuple):
    region: Region
    image: np.ndarray  # (colours, rows, columns)


class Finished(NamedTuple):
    result: Result


Event = Progress | Preview | Finished


@dataclass
class Control:
    """Shared with another thread. To discard a run, close its generator."""

    stop: threading.Event = field(default_factory=threading.Event)  # finish with what has been learnt
    focus: dict[str, int] | None = None  # the point to preview, by axis letter; None for no previews


class Stage:
    """Times a stretch of equal steps."""

    def __init__(self, name: str, total: int, done: int = 0) -> None:
        self.name, self.total, self.start, self.began = name, total, done, time.perf_counter()

    def progress(self, done: int, miss: float | None = None) -> Progress:
        pace = (time.perf_counter() - self.began) / max(done - self.start, 1)
        return Progress(self.name, done, self.total, pace * (self.total - done), miss)
