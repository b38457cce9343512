"""Run the commands of the README, the tutorials and the recipes, and write in their real output.

A `console` block has commands after `$ `. One that ends in `&` is a server, which runs until the page
ends. A block whose first line is a comment with a file's name is saved as that file.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).parents[1]
TUTORIALS = [*sorted(ROOT.glob("docs/tutorials/*.md")), ROOT / "docs/recipes.md"]
BLOCK = re.compile(r"(?ms)^```(\w+)\n(.*?)^```")
KEPT = re.compile(r"(?m)^(?:not read again|verdict|outcome|predictions) .*\n")
"""Of a job's summary, a page shows only these lines."""


class Shell:
    def __init__(self, folder: Path, environment: Mapping[str, str], servers: ExitStack) -> None:
        path = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
        self._folder, self._servers = folder, servers
        self._how = {"cwd": folder, "env": {**environment, "PATH": path}, "text": True}

    def _start(self, command: str) -> str:
        server = subprocess.Popen(
            ["bash", "-c", f"exec {command}"], stdout=subprocess.PIPE, **self._how
        )
        self._servers.callback(server.communicate)
        self._servers.callback(server.send_signal, signal.SIGTERM)
        if not (line := server.stdout.readline()):
            raise RuntimeError(f"`{command}` did not start.")
        return line

    def run(self, command: str) -> str:
        """Return what a command prints, with a summary cut short, and without the name of the folder."""
        if command.endswith("&"):
            return self._start(command[:-1])
        done = subprocess.run(["bash", "-c", command], capture_output=True, **self._how)
        if done.returncode:
            raise RuntimeError(f"`{command}` failed: {done.stderr}")
        shown, is_job, summary = done.stdout.replace(f"{self._folder}/", "").partition("\nstage ")
        if is_job:
            shown += "...\n" + "".join(KEPT.findall(summary))
        return "".join(line.rstrip() + "\n" for line in shown.rstrip().splitlines())


def replayed(page: str, folder: Path, environment: Mapping[str, str]) -> str:
    """Return a page with the output that its commands give in an empty folder."""

    def block(found: re.Match[str]) -> str:
        language, body = found.groups()
        if named := re.match(r"# (\w+\.\w+)\n", body):
            (folder / named[1]).write_text(body)
        if language != "console":
            return found[0]
        commands = re.findall(r"(?m)^\$ (.*)", body)
        return "```console\n" + "".join(f"$ {each}\n{shell.run(each)}" for each in commands) + "```"

    with ExitStack() as servers:
        (shell := Shell(folder, environment, servers)).run("graphmill samples")
        return BLOCK.sub(block, page)


if __name__ == "__main__":
    for file in map(Path, sys.argv[1:]) if sys.argv[1:] else (ROOT / "README.md", *TUTORIALS):
        with tempfile.TemporaryDirectory() as scratch:
            file.write_text(replayed(file.read_text(), Path(scratch).resolve(), os.environ))
