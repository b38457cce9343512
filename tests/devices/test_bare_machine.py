"""The two commands for a GPU, in Triton's interpreter, with only the libraries that the engines need."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

ROOT = Path(__file__).parents[2]
ABSENT = """
cloudpickle cyclopts dgl duckdb fastapi fastexcel httpx hypothesis ijson lightgbm matplotlib obstore optuna
pandas polars prefect pydantic pyoxigraph ray rich sklearn threadpoolctl tomli_w tzlocal xdist
"""

pytestmark = [pytest.mark.server, pytest.mark.triton]


@pytest.fixture
def bare(tmp_path):
    hiding = f"import sys\nsys.modules.update(dict.fromkeys({ABSENT.split()}))\n"
    (tmp_path / "sitecustomize.py").write_text(hiding)
    own = {
        "PYTHONPATH": str(tmp_path),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "TRITON_INTERPRET": "1",
    }

    def run(*arguments, **variables):
        line, environment = [sys.executable, *map(str, arguments)], os.environ | own | variables
        done = subprocess.run(line, cwd=ROOT, env=environment, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


@pytest.mark.parametrize("chosen", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_the_checks_pass(bare, chosen):
    status, output = bare("-m", "pytest", "tests/gpu", "-m", chosen)
    assert status == 0, output[-6000:]
    assert output.count(" PASSED") > 5


def test_the_timings_run_beside_their_peers(bare, tmp_path):
    status, output = bare("benchmarks/gpu.py", "--scale=0.00002", "--work", tmp_path)
    assert status == 0, output[-6000:]
    assert all(peer in output for peer in ("PyG", "gather and scatter", "SASRec", "plain torch"))


CHECKS = """
import os, pytest
def test_first(): pass
def test_crash(): os.abort()
def test_skip(): pytest.skip("no reason")
def test_spoil(): os.environ["SPOILED"] = "1"; assert False
def test_last(): assert "SPOILED" not in os.environ
"""


def test_the_checks_go_on_after_a_crash_and_a_skip_fails(bare, tmp_path):
    for name in ("conftest.py", "pytest.ini"):
        shutil.copy(ROOT / "tests" / "gpu" / name, tmp_path)
    (tmp_path / "test_some.py").write_text(CHECKS)
    status, output = bare("-m", "pytest", tmp_path)
    lines = [x.partition("::")[2].split()[:2] for x in output.splitlines() if x.endswith("%]")]
    assert status == 1
    assert dict(lines) == {"test_first": "PASSED", "test_last": "PASSED"} | dict.fromkeys(
        ("test_crash", "test_skip", "test_spoil"), "FAILED"
    )


def test_the_checks_refuse_to_pass_without_a_gpu(bare):
    status, output = bare(
        "-m", "pytest", "tests/gpu", TRITON_INTERPRET="0", CUDA_VISIBLE_DEVICES=""
    )
    assert status and "set TRITON_INTERPRET=1" in output
