"""Keeps compiled kernels on disk. The cache only saves time, so no fault in it stops a job."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache, NullCache

from graphmill.runtime.kernels.fingerprint import fingerprint
from graphmill.runtime.user_folders import private_folder


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return *super()._index_key(signature, codegen), fingerprint(self._py_func)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # such as an earlier release's index, which names a class that is gone
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError:  # such as a full disk, or a limit on file size
            with suppress(OSError):
                self.flush()  # the index is written first, and could now name an older kernel's file


def cache_for(function: Callable[..., Any]) -> Any:
    """Return a cache in one of numba's usual places, or else in the user's private folder."""
    with suppress(RuntimeError):  # numba can write neither beside the source nor in the home folder
        return _OptionalCache(function)
    usual = numba.config.CACHE_DIR
    try:
        numba.config.CACHE_DIR = str(private_folder() / "numba")
        return _OptionalCache(function)
    except (RuntimeError, OSError):
        return NullCache()
    finally:
        numba.config.CACHE_DIR = usual
