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

With `_` for `-`, a flag is also a key of a [job file](scheduling.md#job-files) and a field of its
[Python class](python.md). A switch is turned off with `--no-`, or `false`. `--help-all` also has each
command's own flags, such as `--name` and `--workers`.
"""


def _entry(field: Field) -> str:
    kinds = (field.type, *get_args(field.type))
    choices = [each for kind in kinds if get_origin(kind) is Literal for each in get_args(kind)]
    default = {"None": None, "True": "on", "False": None}.get(repr(field.default), field.default)
    usage = f"`{flag(field.name)}`" + (f" ({', '.join(choices)})" if choices else "")
    text = field.metadata["help"].replace("*", "&ast;")
    text += "" if default is None else f" Default: {default}."
    text += f" `--tune` tries {each}." if (each := field.metadata["tuned"]) else ""
    return f"- {usage}: {text}\n"


def page() -> str:
    """Return the page. A flag that means the same as in an earlier section is only named again."""
    text, homes = HEAD, dict[str, str]()
    for title, (config, use) in GROUPS.items():
        entries, shared = "", dict[str, list[str]]()
        for field in fields(config):
            if (home := homes.setdefault(entry := _entry(field), title)) == title:
                entries += entry
            else:
                shared.setdefault(home, []).append(f"`{flag(field.name)}`")
        text += f"\n## {title}\n\nThese are the fields of `{config.__name__}`, for {use}."
        for home, flags in shared.items():
            text += f" As under {home}, it has {', '.join(flags)}."
        text += f"\n\n{entries}".rstrip() + "\n"
    return text


if __name__ == "__main__":
    PAGE.write_text(page())
