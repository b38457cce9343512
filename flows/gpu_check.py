"""A small job of each engine, run on a GPU and on the CPU. It is the program behind a GPU's check.

Its settings make the job launch all of its engine's kernels. It prints the cause of a failure.
"""

import sys
import tempfile
from importlib import resources as package_files
from pathlib import Path
from typing import Any

import numpy as np

from graphmill.flows.request import Arguments
from graphmill.flows.runs import steps
from graphmill.ingest.database.source import DatabaseOptions
from graphmill.runtime.devices import interpreted
from graphmill.runtime.engines import engine_named
from graphmill.runtime.resources import Resources
from graphmill.store.artifacts import Facts
from graphmill.tasks.stage_task import without_prefect

TOLERANCE = 0.03
"""A GPU rounds its products to TF32, so its figures may differ by this share."""
_TRAINING = {"epochs": 2, "dropout": 0.0}
_SEQUENCE = {"hidden": 8, "heads": 2, "layers": 1, "consistency": 0, "input_dropout": 0.3}
SETTINGS: dict[str, list[Facts]] = {
    "sage": [_TRAINING | {"hidden": 8, "neighbor_means": False}],
    "gnn": [_TRAINING | {"hidden": 8}],
    "transformer": [_TRAINING | _SEQUENCE | {"reform": True, "beta": 1.0, "global_tokens": 1}],
    "relational": [_TRAINING | {"model": "gnn", "hidden": 8}],
    "links": [{"epochs": 2, "width": 64, "negatives": 16}],
    "kge": [
        {"epochs": 2, "width": 8, "initial_scale": 0.3},
        {"epochs": 1, "width": 8, "initial_scale": 0.3, "negatives": 2},
    ],
    "quantize": [{"block_size": 4, "centroids": 4, "rounds": 2}],
}


def small_data(engine: str, folder: Path, count: int) -> Facts:
    """Write a graph of `count` nodes in the form that an engine reads, and return the job's arguments."""
    rng, labels = np.random.default_rng(0), np.arange(count) % 3
    first = np.arange(4 * count) % count
    edges = np.column_stack([first, (first + 3 * rng.integers(1, 9, len(first))) % count])
    if engine == "relational":
        question = {"entity": "customers", "outcome": "count(*) = 0", "events": "orders"}
        read = DatabaseOptions(**question, horizon="30d", max_examples=20 * count)  # type: ignore[arg-type]
        return {"data": Path(str(package_files.files("graphmill") / "data" / "shop")), "read": read}
    if engine == "kge":
        lines = (f"e{a}\tr{a % 2}\te{b}\n" for a, b in np.unique(edges, axis=0))
        (path := folder / "facts.tsv").write_text("".join(lines))
        return {"data": path, "blend": False}
    if engine == "links":
        lines = (f"u{a},i{b}\n" for a, b in np.vstack([edges, edges[:, ::-1]]))
        (path := folder / "pairs.csv").write_text("user,item\n" + "".join(lines))
        return {"data": path}
    (path := folder / "graph").mkdir()
    np.save(path / "x.npy", (np.eye(3, 8)[labels] + rng.normal(size=(count, 8))).astype("f"))
    np.save(path / "y.npy", labels)
    np.save(path / "edge_index.npy", edges.T)
    return {"data": path / "x.npy"} if engine == "quantize" else {"data": path, "blend": False}


def _figures(name: str, data: Facts, settings: Facts, resources: Resources) -> list[float]:
    engine = engine_named(name)
    given = Arguments(**data, config=engine.config(**settings), resources=resources)
    request = steps.check(engine, given)
    with without_prefect(), request.job.store.running():
        result: Any = steps.run_stages(engine, request)
    if name == "quantize":
        return list(result["metrics"].values())
    ranked = [1 + result["metrics"]["test"]["mrr"]] if name == "kge" else []
    return [*result["loss_by_epoch"], *ranked]


def compare(engine: str, number: int, folder: Path, count: int) -> None:
    """Raise an error unless the engine gets the CPU's figures on a GPU. Another package's is like `gnn`."""
    engine = engine if engine in SETTINGS else "gnn"
    data = small_data(engine, folder, count)
    on_gpu = Resources(store=folder / "gpu", device="cuda", gpus=(number,))
    for settings in SETTINGS[engine]:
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
