"""`graphmill demo` trains on the bundled sample data, and `graphmill samples` copies that data out."""

import csv
import os
import shlex
import shutil
import tempfile
from importlib import resources as package_files
from itertools import islice
from pathlib import Path
from typing import Any

from graphmill.cli.flags import Json, ResourceFlags, config_of
from graphmill.cli.job_commands import run_job
from graphmill.cli.output import print_table, say
from graphmill.runtime.engines import engine_named
from graphmill.runtime.resources import Resources, store_folder
from graphmill.store.artifacts import Draft
from graphmill.store.registry import find_version
from graphmill.store.store import Stage, Store

SHOWN = 5


def _sample_folder() -> Path:
    return Path(str(package_files.files("graphmill") / "data"))


def _first_predictions(model: str, resources: Resources) -> list[list[str]]:
    """Return the model's first few predictions. They are stored, so that a second demo loads no model."""
    store = Store(store_folder(resources.store))

    def build(_: Draft) -> Any:
        from graphmill.prediction.model import load_model

        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "p.csv")
            load_model(model, store.root).predict(out, resources=resources)
            rows = islice(csv.reader(out.read_text().splitlines()), 1, SHOWN + 1)
            shown = [[node, label, f"{float(confidence):.2f}"] for node, label, confidence in rows]
            return {"rows": shown}

    preview = store.run(Stage("preview", 1, [find_version(store, model)], None, build))
    return list(preview.facts["rows"])


def demo(*, resources: ResourceFlags = None, json: Json = False) -> None:
    """Train on a small generated graph, show some predictions, and say where to look next."""
    sample, limits = _sample_folder() / "papers", config_of(resources)
    arguments = {"data": sample, "name": "demo", "resources": limits}
    summary: Any = run_job(engine_named("sage"), arguments, json)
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
    rows = _first_predictions(summary["model"], limits or Resources())
    print_table(("id", "prediction", "confidence"), rows)
    say(f"\nThe report is {summary['report_path']}")


def samples(folder: Path = Path("data"), /) -> None:
    """Copy the sample data that the manual uses. A file that is there already is left as it is.

    Args:
        folder: Where to put it.
    """
    home = _sample_folder()
    files = [each.relative_to(home) for each in sorted(home.glob("**/*.[ct]sv"))]
    new = [each for each in files if not os.path.lexists(folder / each)]
    for each in new:
        (folder / each).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(home / each, folder / each)
    kept = len(files) - len(new)
    remark = f" {kept} were there already, and are unchanged." if kept else ""
    say(f"Copied {len(new)} sample files into {folder}.{remark}")
