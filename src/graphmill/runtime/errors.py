"""Defines the errors that a user can put right, and a few ways to read and reword any error."""

from collections.abc import Callable, Iterator
from pathlib import Path


class InputError(ValueError):
    """Bad input or usage. The message names the file, the place and the remedy."""


class DisplayNamesError(InputError):
    """The label column names each node, as graph editors export it, so it holds no classes."""


class ChangedInputError(InputError):
    """A file was still being written, so a later try may succeed."""


class FieldError(InputError):
    """One argument of a call, or one field of a request, is bad."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class DamagedRecordError(InputError):
    """One of a store's records cannot be read, and going on without it could lose something."""

    def __init__(self, path: Path, problem: str, remedy: str) -> None:
        super().__init__(path, problem, remedy)

    def __str__(self) -> str:
        return "{} {}. {}".format(*self.args)


def reword(error: BaseException, change: Callable[[str], str]) -> None:
    """Change an error's message in place, so that it keeps its type and its traceback."""
    error.args = tuple(change(each) if isinstance(each, str) else each for each in error.args)


def causes(error: BaseException) -> Iterator[BaseException]:
    """Yield an error, then the one that caused it or that it interrupted, and so on."""
    seen: list[BaseException] = []
    each: BaseException | None = error
    while each is not None and each not in seen:
        yield each
        seen.append(each)
        each = each.__cause__ or each.__context__


def first_line(error: BaseException | str) -> str:
    """Return the start of an error's message, in a form that can end another sentence."""
    return str(error).splitlines()[0].rstrip(".")
