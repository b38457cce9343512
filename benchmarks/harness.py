"""What the benchmarks share: the large graph, the peers' environments, and the results' form."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from make_graph import make_graph
from report import as_table

from graphmill.orchestration.server import embedded_server
from graphmill.runtime.threads import thread_count
from graphmill.store.store import Store

PEERS = Path(__file__).parent / "peers"
EXAMPLES = Path(__file__).parents[1] / "deployments"
GRAPHMILL = (sys.executable, "-m", "graphmill")
ENVIRONMENTS = {
    # DGL does not import beside a current torch, and pyg-lib is not on PyPI.
    "dgl": ("dgl=2.3.0", "pytorch=2.3.1=cpu*", "torchdata=0.7.1"),
    "pyg": ("pyg-lib=0.4.0=cpu*", "pytorch=2.7.1=cpu*", "pytorch_geometric"),
}
PIP_ENVIRONMENTS = {
    "kumo": ("kumo-engine==1.0.0", "torch==2.13.0"),
    # Featuretools imports pkg_resources, which later releases of setuptools lack.
    "featuretools": ("featuretools==1.31.0", "setuptools<80", "pandas<3", "pyarrow"),
    "getml": ("getml==1.5.1",),
    "rectools": ("rectools[torch]", "torch==2.13.0", "pyarrow<21", "psutil"),
}
# Keeping freed memory spares the peers a page fault for each 4 KiB of each batch. It is their
# fastest setting here, ahead of huge pages and of sampler processes.
KEEP_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**36),
}


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--work", type=Path, default=Path(".bench"), help="for data and results")
    return parser


def large_graph(work: Path, signed: bool = False) -> Path:
    folder = work / ("signed" if signed else "graph")
    if not (folder / "test_idx.npy").exists():  # written last
        make_graph(folder, signed=signed)
    return folder


def peer_python(work: Path, name: str) -> Path:
    home = work.resolve() / f"{name}-env"
    if not (home / "bin" / "python").exists():
        create = ["micromamba", "create", "-y", "-q", "-p", str(home), "-c", "conda-forge"]
        subprocess.run([*create, "python=3.11", *ENVIRONMENTS[name]], check=True)
    return home / "bin" / "python"


def pip_python(work: Path, name: str) -> Path:
    if not (python := work.resolve() / f"{name}-env" / "bin" / "python").exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", *PIP_ENVIRONMENTS[name]], check=True)
    return python


def same_threads() -> dict[str, str]:
    """The variables that give every side as many threads as graphmill takes."""
    return dict.fromkeys(("OMP_NUM_THREADS", "POLARS_MAX_THREADS"), str(thread_count()))


@contextmanager
def one_server(store: Path) -> Iterator[None]:
    """Let many short jobs share a Prefect server. Enter it before Prefect is imported."""
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    with embedded_server(Store(store.resolve())) as url:
        os.environ["PREFECT_API_URL"] = url
        try:
            yield
        finally:
            del os.environ["PREFECT_API_URL"]


class Results(dict):
    """Saved after each entry, so that a long run can be read while it goes on."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)

    def __setitem__(self, name: str, value: object) -> None:
        super().__setitem__(name, value)
        self._path.write_text(json.dumps(self, indent=1))
        print(f"finished: {name}", file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(as_table(header, rows), flush=True)


def run_parts(
    engine: str, description: str | None, *parts: Callable[[Path, Path, Results], None]
) -> None:
    """Give each part the work folder, an empty store, and a place for its results."""
    parser = arguments(description)
    parser.add_argument("--only", choices=[part.__name__ for part in parts])
    args = parser.parse_args()
    store = args.work / f"{engine}-store"
    for part in parts:
        if args.only in (None, part.__name__):
            shutil.rmtree(store, ignore_errors=True)
            part(args.work, store, Results(args.work / f"{engine}-{part.__name__}.json"))
            shutil.rmtree(store, ignore_errors=True)
