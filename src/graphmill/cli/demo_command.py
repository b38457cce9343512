"""`graphmill demo` runs two nights of a sample shop, and `graphmill samples` copies the samples out."""

import os
import shlex
import shutil
import tempfile
from importlib import resources as package_files
from pathlib import Path
from typing import Any

from graphmill.cli.flags import Json, ResourceFlags, config_of
from graphmill.cli.job_commands import finished_job
from graphmill.cli.output import print_json, print_lines, say
from graphmill.engines.relational.config import RelationalConfig
from graphmill.ingest.database.source import DatabaseOptions
from graphmill.release.retraining import Retraining
from graphmill.runtime.engines import engine_named
from graphmill.runtime.resources import Resources
from graphmill.store.store import Store

SHOWN = 3
LAST_DAY = "2024-12-25"
QUESTION = DatabaseOptions(
    entity="customers", outcome="count(*) = 0", events="orders", horizon="30d"
)


def _sample_folder() -> Path:
    return Path(str(package_files.files("graphmill") / "data"))


def _copy_without_last_day(shop: Path, copy: Path) -> Path:
    copy.mkdir()
    for table in shop.glob("*.csv"):
        lines = table.read_text().splitlines(keepends=True)
        (copy / table.name).write_text("".join(each for each in lines if LAST_DAY not in each))
    return copy


def _night(data: Path, resources: Resources, is_warm: bool) -> Any:
    retrain = Retraining(warm_start=True) if is_warm else None
    given = {"data": data, "name": "demo", "read": QUESTION, "retrain": retrain}
    limits = {"config": RelationalConfig(model="trees"), "resources": resources}
    return finished_job(engine_named("relational"), given | limits)[0]


def _show(summary: Any, *labels: str) -> None:
    lines = engine_named("relational").lines(summary)
    seconds = sum(each["seconds"] for each in summary["stages"])
    shown = {label: lines[label] for label in labels if label in lines}
    print_lines(shown | {"stages": f"{seconds:.1f} s in all"})


def _show_likeliest(resources: Resources) -> None:
    from graphmill.prediction.model import load_model

    model = load_model("demo", resources.store)
    scores = model.predict(reasons=2, resources=resources)
    for row in scores.sort("probability", "id", descending=True).head(SHOWN).iter_rows(named=True):
        say(f"\n  Customer {row['id']}, with a probability of {row['probability']:.0%}")
        for reason in row["reasons"].split("; "):
            say(f"    {reason}")


def demo(*, resources: ResourceFlags = None, json: Json = False) -> None:
    """Learn which customers of a generated shop will leave, and why, and retrain a night later."""
    shop, limits = _sample_folder() / "shop", config_of(resources) or Resources()
    Store.named(limits.store)  # This refuses a folder that is no store, before the story begins.
    tell = (lambda _: None) if json else say
    tell(f"The sample in {shop} is a generated shop, with five tables.")
    tell("Which of its customers will order nothing in the next 30 days?")
    tell(
        "\nThe first night trains trees on their histories. A first run also compiles its kernels."
    )
    with tempfile.TemporaryDirectory() as scratch:
        first = _night(_copy_without_last_day(shop, Path(scratch, "shop")), limits, False)
    if json:
        return print_json(_night(shop, limits, True))
    _show(first, "ROC AUC", "verdict")
    say("\nThe second night finds one more day of orders and reviews.")
    _show(second := _night(shop, limits, True), "not read again", "outcome")
    say("\nThese customers are the likeliest to leave:")
    _show_likeliest(limits)
    store = f" --store {shlex.quote(str(limits.store))}" if limits.store else ""
    say(
        f"\nThe model's page is {second['page_path']}\n\nNext, try:\n"
        f"  graphmill predict demo --out churn.csv --reasons 3{store}\n"
        f"  graphmill serve{store}    # shows both nights in Prefect's UI\n"
        "  graphmill train relational YOUR/FILES    # proposes questions that suit them"
    )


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
