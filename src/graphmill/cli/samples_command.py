"""`graphmill samples`: the sample data, for someone who has no clone."""

import os
import shutil
from importlib import resources as package_files
from pathlib import Path

from graphmill.cli.output import say


def samples(folder: Path = Path("data"), /) -> None:
    """Copy the sample data that the manual uses. A file that is there already is left as it is.

    Args:
        folder: Where to put it.
    """
    home = Path(str(package_files.files("graphmill") / "data"))
    files = [each.relative_to(home) for each in sorted(home.glob("**/*.[ct]sv"))]
    new = [each for each in files if not os.path.lexists(folder / each)]
    for each in new:
        (folder / each).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(home / each, folder / each)
    kept = f" {len(files) - len(new)} were there already, and are unchanged." * (new != files)
    say(f"Copied {len(new)} sample files into {folder}.{kept}")
