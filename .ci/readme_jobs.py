"""Run the README's jobs in a folder, with the graphmill that is installed in its subfolder `venv`."""

import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from reading import readme_commands

folder = Path(sys.argv[1])
for line in readme_commands()[:-1]:  # The last one serves until it is stopped.
    print("graphmill", *line, flush=True)
    command = [folder / "venv/bin/graphmill", *line]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
