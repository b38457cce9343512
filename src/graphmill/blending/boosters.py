"""Calls LightGBM. On macOS it does so in a child process that never loads torch.

Each of the two brings its own OpenMP library there, and a process with both crashes.
"""

import ctypes
import pickle
import subprocess
import sys
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np

from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.importing import import_without

P = ParamSpec("P")
R = TypeVar("R")
RUNS_APART = sys.platform == "darwin"

Weighted = tuple[Rows, Array, Array]
"""These are the rows, their labels and their weights."""


@cache
def load_lightgbm() -> Any:
    """Import LightGBM after the OpenMP library that it needs, which torch ships and is slow to import."""
    for library in Path(str(find_spec("torch").origin)).parent.glob("lib/lib*omp*.so*"):  # type: ignore[union-attr]
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    return import_without("lightgbm", "sklearn", "pandas")


def boost(settings: dict[str, Any], rounds: int, train: Weighted, valid: Weighted | None) -> str:
    """Train one booster, and return it as text. It stops early only if there are `valid` rows."""
    lightgbm = load_lightgbm()
    rows = lightgbm.Dataset(train[0], train[1], weight=train[2], params=settings)
    stopping = [rows.create_valid(valid[0], valid[1], weight=valid[2])] if valid else []
    settings = settings | ({} if valid else {"early_stopping_round": 0})
    return str(lightgbm.train(settings, rows, rounds, stopping).model_to_string())


@lru_cache(maxsize=4)
def _parsed(texts: tuple[str, ...]) -> list[Any]:
    return [load_lightgbm().Booster(model_str=each) for each in texts]


def shapley_values(texts: tuple[str, ...], rows: Rows, threads: int) -> Array:
    """Return (rows, sets of trees, columns). Any further columns of `rows` are for other trees."""
    boosters = _parsed(texts)
    width, options = boosters[0].num_feature(), {"pred_contrib": True, "num_threads": threads}
    shares = np.hstack([each.predict(rows[:, :width], **options) for each in boosters])
    return shares.reshape(len(rows), -1, width + 1)[:, :, :-1]


def apart_from_torch(function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Call one of this module's functions, in a child process where that is needed."""
    if not RUNS_APART:
        return function(*args, **kwargs)
    command, call = [sys.executable, "-P", "-m", __name__], pickle.dumps((function, args, kwargs))
    done = subprocess.run(command, input=call, capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OSError(f"LightGBM's process ended with status {done.returncode}. {cause}")
    return pickle.loads(done.stdout)  # type: ignore[no-any-return]


if __name__ == "__main__":
    results, sys.stdout = sys.stdout.buffer, sys.stderr
    called, given, named = pickle.load(sys.stdin.buffer)
    pickle.dump(called(*given, **named), results)
