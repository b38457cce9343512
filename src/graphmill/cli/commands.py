"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import shlex
import signal
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from importlib import resources as package_files
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from graphmill.cli.flags import (
    CodeFlags,
    Json,
    QuantizeFlags,
    ReadFlags,
    ResourceFlags,
    SageFlags,
    Workers,
    code_config,
    sage_config,
)
from graphmill.cli.output import (
    print_codes,
    print_dataset,
    print_json,
    print_training,
    progress_bars,
    say,
)
from graphmill.ingest import dataset as datasets
from graphmill.ingest.source import ReadOptions, locate
from graphmill.models.model import Model, load_model
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import READERS_BYTES, watch_memory
from graphmill.runtime.resources import Resources, budget_of, store_folder
from graphmill.store.store import Store

app = App(
    name="graphmill",
    help="Train graph models on graphs larger than memory.",
    version=lambda: metadata.version("graphmill"),
    help_format="plaintext",
    suppress_keyboard_interrupt=False,
)
train = App(name="train", help="Train a model, as a Prefect flow of cached stages.")
app.command(train)


@app.command
def demo(*, resources: ResourceFlags = None, json: Json = False) -> None:
    """Train on a small generated graph, and say where to look next."""
    sample = Path(str(package_files.files("graphmill") / "data" / "papers"))
    train_sage(sample, name="demo", resources=resources, json=json)
    store = f" --store {shlex.quote(str(resources.store))}" if resources and resources.store else ""
    if not json:
        say(
            f"\nThe sample is in {sample}. Next:\n"
            f"  graphmill predict demo --out predictions.csv{store}\n"
            f"  graphmill serve{store}    (this run in Prefect's UI)\n"
            "  graphmill train sage FOLDER    (your own nodes.csv and edges.csv)"
        )


@app.command
def ingest(
    data: Path | None = None,
    /,
    *,
    read: ReadFlags = None,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Read, check and describe a dataset.

    Args:
        data: The folder that holds nodes.* and edges.*, or x, y and edge_index.
    """
    resources, source = resources or Resources(), locate(data, read or ReadOptions())
    store, budget = Store(store_folder(resources.store)), budget_of(resources, READERS_BYTES)
    with progress_bars(), watch_memory() as peak:
        shape = datasets.survey(store, source, budget)
        budget.require(shape.least_bytes, shape.describe())
        record = datasets.ingest(store, source, budget).record
    counts = record["edges"]
    result = {
        "dataset": record["summary"],
        "self_loops": counts["self_loops"],
        "repeated_edges": counts["rows"] - counts["distinct"],
        "notes": record["notes"],
        "stages": [record.as_stage()],
        "peak_memory_bytes": peak.sample(),
    }
    (print_json if json else print_dataset)(result)


@train.command(name="sage")
def train_sage(
    data: Path | None = None,
    /,
    *,
    name: str | None = None,
    read: ReadFlags = None,
    resources: ResourceFlags = None,
    config: SageFlags = None,
    codes: CodeFlags = None,
    workers: Workers = 1,
    json: Json = False,
) -> None:
    """Train GraphSAGE to classify nodes.

    Args:
        data: The folder that holds nodes.* and edges.*, or x, y and edge_index.
        name: The model's name. Default: the folder's.
    """
    from graphmill.flows import train_sage as flow

    with progress_bars():
        result = flow(
            data,
            sage_config(config),
            name=name,
            quantize=code_config(codes),
            workers=workers,
            read=read,
            resources=resources,
        )
    (print_json if json else print_training)(result)


@app.command
def quantize(
    data: Path | None = None,
    /,
    *,
    decode: Path | None = None,
    workers: Workers = 1,
    read: ReadFlags = None,
    resources: ResourceFlags = None,
    config: QuantizeFlags = None,
    json: Json = False,
) -> None:
    """Compress node features by product quantization.

    Args:
        data: A dataset's folder, a node table, or a .npy matrix.
        decode: Also write the reconstruction to this .npy file.
    """
    from graphmill.flows import quantize as flow

    with progress_bars():
        result = flow(data, config, decode=decode, workers=workers, read=read, resources=resources)
    (print_json if json else print_codes)(result)


def _write(
    model: str, resources: Resources | None, out: Path, json: bool, write: Callable[[Model], int]
) -> None:
    opened = load_model(model, resources.store if resources else None)
    with progress_bars(), watch_memory() as peak:
        rows = write(opened)
    result: dict[str, Any] = {
        "model": f"{opened.name}@{opened.version}",
        "out": str(out),
        "rows": rows,
    }
    if json:
        print_json(result | {"peak_memory_bytes": peak.sample()})
    else:
        say(f"Wrote {rows:,} rows from {result['model']} to {out}.")


@app.command
def predict(
    model: str,
    /,
    *,
    out: Path,
    data: Path | None = None,
    probabilities: Annotated[bool, Parameter(negative=())] = False,
    read: ReadFlags = None,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Write each node's id, prediction and confidence.

    Args:
        model: A name (its promoted version), name@3, or a model's folder.
        out: A .parquet or .csv file.
        data: A newer graph to score. Default: the one trained on.
        probabilities: Add a column for each class.
    """
    options: dict[str, Any] = {"data": data, "read": read, "resources": resources}
    _write(
        model,
        resources,
        out,
        json,
        lambda each: each.predict(out, probabilities=probabilities, **options),
    )


@app.command
def export(
    model: str,
    /,
    *,
    out: Path,
    data: Path | None = None,
    read: ReadFlags = None,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Write each node's id and embedding.

    Args:
        model: A name (its promoted version), name@3, or a model's folder.
        out: A .parquet or .csv file.
        data: A newer graph to embed. Default: the one trained on.
    """
    _write(
        model,
        resources,
        out,
        json,
        lambda each: each.export(out, data=data, read=read, resources=resources),
    )


@app.command
def serve(*, port: int = 4200, store: Path | None = None) -> None:
    """Run Prefect's server and UI for a store, on this machine only. Jobs on the store then use it.

    Args:
        port: The port to listen on; 0 takes a free one.
        store: The store. Default: $GRAPHMILL_STORE, or .graphmill.
    """
    from graphmill.flows.server import store_server

    if not 0 <= port < 2**16:
        raise InputError(f"--port is {port}, but must be from 0 to 65535.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    home = Store(store_folder(store))
    with suppress(KeyboardInterrupt), store_server(home, port) as (url, process):
        say(f"Prefect's UI is at {url.removesuffix('/api')}. Stop it with Ctrl-C.")
        process.wait()
        raise OSError(f"Prefect's server stopped. See {home.root / 'prefect' / 'server.log'}.")
