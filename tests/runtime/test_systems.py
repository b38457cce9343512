"""Systems other than Linux."""

import os
import subprocess
import sys

from graphmill.runtime.systems import avoid_openmp_clash
from graphmill.runtime.threads import thread_count

ON_WINDOWS = """
import sys, cyclopts
sys.platform, sys.modules["fcntl"], sys.modules["resource"] = "win32", None, None
from graphmill.cli.main import main
sys.exit(main(["demo"]))
"""


def test_windows_gets_a_message_and_no_traceback():
    done = subprocess.run([sys.executable, "-c", ON_WINDOWS], capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.startswith("graphmill does not run on Windows")


def test_macos_runs_one_thread_unless_told_otherwise(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    for environment, threads in (({}, 1), ({"OMP_NUM_THREADS": "3"}, 3)):
        monkeypatch.setattr(os, "environ", environment)
        avoid_openmp_clash()
        assert thread_count() == threads
