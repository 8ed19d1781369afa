"""Work in a napari thread worker, with errors that arrive as plain messages."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from napari.qt.threading import create_worker

from ..errors import explain


class _Failure(NamedTuple):
    message: str


def _guarded(work: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    # A worker would swallow torch's RuntimeError, and the run would seem to end well.
    try:
        yield from work()
    except Exception as error:
        yield _Failure(explain(error))


class Task:
    """Runs a generator. After `cancel`, only `on_end` is called; after `abandon`, nothing is."""

    def __init__(
        self,
        work: Callable[[], Iterator[Any]],
        on_event: Callable[[Any], None],
        on_error: Callable[[str], None],
        on_end: Callable[[], None],
    ) -> None:
        self._listeners: tuple[Callable[[Any], None], Callable[[str], None]] | None = on_event, on_error
        self._on_end: Callable[[], None] | None = on_end
        self._worker = create_worker(_guarded, work, _start_thread=False)
        self._worker.yielded.connect(self._receive)
        self._worker.finished.connect(self._finish)
        self._worker.start()

    def cancel(self) -> None:
        self._listeners = None
        if self._worker:
            self._worker.quit()

    def abandon(self) -> None:
        self._on_end = None
        self.cancel()

    def _receive(self, event: Any) -> None:
        if self._listeners:
            on_event, on_error = self._listeners
            on_error(event.message) if isinstance(event, _Failure) else on_event(event)

    def _finish(self) -> None:
        on_end, self._on_end, self._listeners, self._worker = self._on_end, None, None, None
        if on_end:
            on_end()
