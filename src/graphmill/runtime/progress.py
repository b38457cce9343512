"""Passes progress and notes from the engines to any listeners, such as the command line's bars."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")


class Listener:
    """Receives progress, and ignores it. The command line installs one that draws bars."""

    def update(self, name: str, done: float, total: float, detail: str) -> None:
        pass

    def finish(self, name: str, completed: bool) -> None:
        """The work has ended. It is `completed` unless it failed or was stopped."""

    def learned(self, losses: list[float], scores: list[float | None]) -> None:
        """Training has got this far. Each list has an entry for each epoch."""

    def note(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        self.note(text)

    def status(self, text: str) -> None:
        self.note(text)


_listeners: list[Listener] = []
_kept = ContextVar[list[str] | None]("kept notes", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


running_stage = ContextVar[str]("running stage", default="")


class _Callback(Listener):
    def __init__(self, on_epoch: Callable[[dict[str, object]], object]) -> None:
        self._on_epoch = on_epoch

    def learned(self, losses: list[float], scores: list[float | None]) -> None:
        figures = {"epoch": len(losses), "loss": losses[-1], "valid_score": scores[-1]}
        self._on_epoch({"stage": running_stage.get(), **figures})


def calling_back(on_epoch: Callable[[dict[str, object]], object]) -> AbstractContextManager[None]:
    """Give a function the figures of each epoch that is trained within this block."""
    return listening(_Callback(on_epoch))


class _Notes(Listener):
    def __init__(self) -> None:
        self.texts: list[str] = []

    def note(self, text: str) -> None:
        self.texts.append(text)


@contextmanager
def collecting_notes() -> Iterator[list[str]]:
    notes = _Notes()
    with listening(notes):
        yield notes.texts


@contextmanager
def holding_notes() -> Iterator[list[str]]:
    """Collect every thread's notes, and detach the other listeners meanwhile."""
    others, _listeners[:] = list(_listeners), []
    try:
        with collecting_notes() as texts:
            yield texts
    finally:
        _listeners[:] = others


@contextmanager
def keeping_notes() -> Iterator[list[str]]:
    """Collect this thread's notes, and hide them from every listener."""
    texts: list[str] = []
    token = _kept.set(texts)
    try:
        yield texts
    finally:
        _kept.reset(token)


def learned(losses: list[float], scores: list[float | None]) -> None:
    for listener in _listeners:
        listener.learned(losses, scores)


def note_each(texts: Iterable[str]) -> None:
    for text in texts:
        note(text)


def warn(text: str) -> None:
    """Tell the user of something that they may have to act on."""
    if not _listeners:
        note(text)
    for listener in _listeners:
        listener.warn(text)


def status(text: str) -> None:
    """Say what the job is doing or waiting for. Unlike a note, it does not bear on the result."""
    if not _listeners:
        note(text)
    for listener in _listeners:
        listener.status(text)


def note(text: str) -> None:
    """Tell the user something. In a program where nobody listens, it goes to the log `graphmill`."""
    if (kept := _kept.get()) is not None:
        return kept.append(text)
    if not _listeners:
        logging.getLogger("graphmill").warning("%s", text)
    for listener in _listeners:
        listener.note(text)


class Bar:
    """One piece of work of known size, as a context manager."""

    def __init__(self, name: str, total: float) -> None:
        self._name, self._total, self.done, self._detail = name, total, 0.0, ""

    def __enter__(self) -> "Bar":
        self.advance(0)
        return self

    def __exit__(self, error: object, *_: object) -> None:
        # A generator that holds a bar is closed once its reader has all that it wants.
        for listener in _listeners:
            listener.finish(self._name, error in (None, GeneratorExit))

    def counting(self, items: Iterable[T], size: Callable[[T], float] = len) -> Iterator[T]:  # type: ignore[assignment]
        """Yield the items, and advance the bar by the size of each."""
        for item in items:
            yield item
            self.advance(size(item))

    def advance(self, amount: float = 1, detail: str | None = None) -> None:
        self.done += amount
        self._detail = self._detail if detail is None else detail
        for listener in _listeners:
            listener.update(self._name, self.done, self._total, self._detail)
