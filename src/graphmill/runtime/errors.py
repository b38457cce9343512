"""Defines the errors that a user can put right, and a few ways to read and reword any error."""

import re
from collections.abc import Callable, Iterator
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

speaks_of_flags = False
"""The command line sets this. Other callers get errors that name arguments."""
_FLAG = re.compile(r"(`graphmill [^`]*`)|(?<![^\s(])--(no-(?!label))?([a-z][a-z-]*)")


class InputError(ValueError):
    """Bad input or usage. The message names the file, the place and the remedy."""


class DisplayNamesError(InputError):
    """The label column names each node, as graph editors export it, so it holds no classes."""


class NoQuestionError(InputError):
    """A database was given, and nothing to predict from it."""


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


def naming_arguments(text: str) -> str:
    """Write each flag as its argument: `--batch-size` as batch_size. A quoted command stays as it is."""

    def argument(found: re.Match[str]) -> str:
        return found[1] or found[3].replace("-", "_") + "=False" * bool(found[2])

    return _FLAG.sub(argument, text)


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Have a function's errors of input name its arguments, and show none of graphmill's own frames."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except InputError as error:
            if speaks_of_flags:
                raise
            reword(error, naming_arguments)
            raise error.with_traceback(None) from error.__cause__

    return call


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
