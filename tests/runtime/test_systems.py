"""Systems other than Linux."""

import subprocess
import sys

ON_WINDOWS = """
import sys, cyclopts
sys.platform, sys.modules["fcntl"], sys.modules["resource"] = "win32", None, None
from graphmill.cli.main import main
sys.exit(main(["demo"]))
"""


def test_windows_gets_a_message_and_no_traceback():
    done = subprocess.run([sys.executable, "-c", ON_WINDOWS], capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.startswith("graphmill does not run on Windows")


ON_MACOS = """
import sys, numpy as np, torch
from graphmill.blending import boosters

rows = np.random.default_rng(0).standard_normal((300, 4), np.float32)
given = {"objective": "binary", "verbosity": -1}, 5, (rows, (rows[:, 0] > 0) * 1.0, np.ones(300)), None
boosters.RUNS_APART = True
text = boosters.apart_from_torch(boosters.boost, *given)
shares = boosters.apart_from_torch(boosters.shapley_values, (text,), rows, 1)
assert "lightgbm" not in sys.modules
assert text == boosters.boost(*given) and (shares == boosters.shapley_values((text,), rows, 1)).all()
"""


def test_on_macos_lightgbm_gives_the_same_trees_from_another_process():
    done = subprocess.run([sys.executable, "-c", ON_MACOS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_lightgbms_process_loads_no_torch():
    code = "import sys, graphmill.blending.boosters as boosters; boosters.load_lightgbm()"
    code += "; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
