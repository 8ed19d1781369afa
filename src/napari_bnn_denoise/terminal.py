"""Follows a run from a terminal."""

import sys
from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from .events import Event, Finished, Progress

if TYPE_CHECKING:
    from .result import Result

LONG = 600  # seconds; a longer wait is announced even in a log file
SETTLED = 5  # seconds of work before the pace is believed; a GPU's first steps are ten times slower


def follow(events: Iterable[Event], label: str) -> "Result | None":
    """Run to the end, with a progress bar if standard error is a terminal."""
    bar: Any = None
    stage, announced, result = None, False, None
    try:
        for event in events:
            if isinstance(event, Finished):
                result = event.result
            if not isinstance(event, Progress) or sys.stderr is None:
                continue
            if event.stage != stage:
                stage, announced = event.stage, False
                bar = _next_bar(bar, f"{label}: {stage.lower()}", event)
            if bar is not None:
                bar.update(event.done - bar.n)
            elif not announced and event.seconds_left > LONG and _has_settled(event):
                announced = True
                print(
                    f"{label}: {stage.lower()} will take about {timedelta(seconds=round(event.seconds_left))}.",
                    file=sys.stderr,
                )
    finally:
        if bar is not None:
            bar.close()
    return result


def _has_settled(event: Progress) -> bool:
    return event.done >= 3 and event.done * event.seconds_left / (event.total - event.done) > SETTLED


def _next_bar(previous: Any, description: str, event: Progress) -> Any:
    if not sys.stderr.isatty():
        return None
    from tqdm import tqdm

    if previous is not None:
        previous.close()
    layout = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}, {remaining} left"
    return tqdm(desc=description, total=event.total, initial=event.done, bar_format=layout)
