"""Write settings.md from the configs."""

from dataclasses import Field, fields
from pathlib import Path
from typing import Literal, get_args, get_origin

import graphmill
from graphmill.runtime.engines import all_engines
from graphmill.runtime.settings import flag

PAGE = Path(__file__).with_name("settings.md")
GROUPS = {
    "Resources": (graphmill.Resources, "every job"),
    "Data": (graphmill.ReadOptions, "tables and arrays"),
    "Database": (graphmill.DatabaseOptions, "`train relational`"),
    "Pairs": (graphmill.LinkOptions, "`train links`"),
    "Triples": (graphmill.TripleOptions, "`train kge`"),
    **{each.title: (each.config, f"`{' '.join(each.command)}`") for each in all_engines().values()},
    "Retraining": (graphmill.Retraining, "`train`"),
    "Clean-up": (graphmill.CleanUp, "`store gc`, and a job file's `[gc]`"),
}
HEAD = """# Settings

<!-- `make docs` writes this page from the configs. -->

```sh
graphmill train sage data/papers --hidden 128 --no-neighbor-means
```

This page lists every setting. An empty default depends on the data, as its meaning explains.
With `_` for `-`, a flag is also a key of a [job file](scheduling.md#job-files) and a field of its
[Python class](python.md). A switch is turned off with `--no-`, or `false`. `--help` also has each
command's own flags, such as `--name`, `--workers`, [`--no-blend`, `--threshold` and `--tune`](quality.md).
"""


def _row(field: Field) -> str:
    kinds = (field.type, *get_args(field.type))
    choices = [each for kind in kinds if get_origin(kind) is Literal for each in get_args(kind)]
    default = {"None": "", "True": "on", "False": "off"}.get(repr(field.default), field.default)
    usage = f"`{flag(field.name)}`" + "".join(f" `{each}`" for each in choices)
    tuned = f" `--tune` tries {each}." if (each := field.metadata["tuned"]) else ""
    return f"| {usage} | {default} | {field.metadata['help'].replace('*', '&ast;')}{tuned} |\n"


def page() -> str:
    text = HEAD
    for title, (config, use) in GROUPS.items():
        text += f"\n## {title}\n\n`{config.__name__}`, for {use}.\n\n"
        text += "| flag | default | meaning |\n|---|---|---|\n" + "".join(map(_row, fields(config)))
    return text


if __name__ == "__main__":
    PAGE.write_text(page())
