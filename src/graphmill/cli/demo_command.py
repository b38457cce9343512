"""`graphmill demo`: a whole job on the sample, and where to look next."""

import csv
import shlex
import tempfile
from importlib import resources as package_files
from itertools import islice
from pathlib import Path
from typing import Any, TypedDict

from graphmill.cli.flags import Json, ResourceFlags, config_of
from graphmill.cli.job_commands import run_job
from graphmill.cli.output import print_table, say
from graphmill.runtime.engines import engine_named
from graphmill.runtime.resources import Resources, store_folder
from graphmill.store.artifacts import Draft
from graphmill.store.registry import find_version
from graphmill.store.store import Stage, Store

SHOWN = 5


class _Preview(TypedDict):
    rows: list[list[str]]


def _first_predictions(model: str, resources: Resources) -> list[list[str]]:
    """Return some rows of the predictions. They are cached, so that a second demo loads no model."""
    store = Store(store_folder(resources.store))

    def build(_: Draft) -> _Preview:
        from graphmill.prediction.model import load_model

        with tempfile.TemporaryDirectory() as folder:
            load_model(model, store.root).predict(out := Path(folder, "p.csv"), resources=resources)
            rows = islice(csv.reader(out.read_text().splitlines()), 1, SHOWN + 1)
            return {"rows": [[node, label, f"{float(sure):.2f}"] for node, label, sure in rows]}

    return store.run(Stage("preview", 1, [find_version(store, model)], None, build)).facts["rows"]


def demo(*, resources: ResourceFlags = None, json: Json = False) -> None:
    """Train on a small generated graph, show some predictions, and say where to look next."""
    sample, limits = (
        Path(str(package_files.files("graphmill") / "data" / "papers")),
        config_of(resources),
    )
    result: Any = run_job(
        engine_named("sage"), {"data": sample, "name": "demo", "resources": limits}, json
    )
    if json:
        return
    store = f" --store {shlex.quote(str(limits.store))}" if limits and limits.store else ""
    say(
        f"\nThe sample is in {sample}. Next:\n"
        f"  graphmill predict demo --out predictions.csv{store}\n"
        f"  graphmill serve{store}    (this run in Prefect's UI)\n"
        "  graphmill train sage FOLDER    (your own nodes.csv and edges.csv)\n"
        "\nThe model's predictions for the first papers:"
    )
    rows = _first_predictions(result["model"], limits or Resources())
    print_table(("id", "prediction", "confidence"), rows)
    say(f"\nThe report is {result['report_path']}")
