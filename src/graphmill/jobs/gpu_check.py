"""This program checks a GPU, by running a small job of one engine on it and on the CPU.

Its settings make the job launch all of its engine's kernels. It prints the cause of a failure.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from graphmill.jobs import steps
from graphmill.jobs.request import Arguments
from graphmill.runtime.arrays import Array
from graphmill.runtime.devices import interpreted
from graphmill.runtime.engines import engine_named
from graphmill.runtime.resources import Resources
from graphmill.store.artifacts import Facts

TOLERANCE = 0.03
"""A GPU rounds its products to TF32, so its figures may differ by this share."""


def _small_graph(count: int) -> Array:
    """Return the edges of `count` nodes, each of which links to nodes of the same number modulo 3."""
    first = np.arange(4 * count) % count
    hops = 3 * np.random.default_rng(0).integers(1, 9, len(first))
    return np.column_stack([first, (first + hops) % count])


def _figures(
    engine: steps.AnyEngine, data: Facts, settings: Facts, resources: Resources
) -> list[float]:
    given = Arguments(**data, config=engine.config(**settings), resources=resources)
    request = steps.check(engine, given)
    with request.job.store.running():
        return engine.check_figures(steps.run_stages(engine, request))


def compare(name: str, number: int, folder: Path, count: int) -> None:
    """Raise an error unless the engine gets the CPU's figures on a GPU.

    One without a check borrows that of `gnn`.
    """
    engine = engine_named(name if engine_named(name).gpu_check else "gnn")
    data = engine.check_data(folder, _small_graph(count))
    on_gpu = Resources(store=folder / "gpu", device="cuda", gpus=(number,))
    for settings in engine.gpu_check:
        found = _figures(engine, data, settings, on_gpu)
        expected = _figures(engine, data, settings, Resources(store=folder / "cpu", device="cpu"))
        if not np.allclose(found, expected, TOLERANCE, 1e-6):
            raise ArithmeticError(f"The GPU gave {found}, where the CPU gives {expected}.")


def main(engine: str, number: str) -> int:
    try:
        with tempfile.TemporaryDirectory() as folder:
            compare(engine, int(number), Path(folder), 15 if interpreted() else 600)
    except Exception as error:
        print(" ".join(f"{type(error).__name__}: {error}".split())[:500])
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
