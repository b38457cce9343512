import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from reading import readme_commands

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "jobs",
    [[], pytest.param(readme_commands()[1:-1], marks=pytest.mark.slow)],
    ids=["demo", "readme"],
)
def test_the_wheel_holds_every_module_and_runs_outside_the_checkout(server, tmp_path, jobs):
    """Each kind of job compiles its kernels afresh there, so running them all is slow."""
    junk = shutil.ignore_patterns(".*", "build", "__pycache__", "*.egg-info")
    source = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=junk)
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", tmp_path, source],
        check=True,
        capture_output=True,
    )
    shutil.rmtree(source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        packed = {name for name in wheel.namelist() if name.endswith(".py")}
    expected = {str(path.relative_to(ROOT / "src")) for path in ROOT.glob("src/graphmill/**/*.py")}
    expected |= {
        f"graphmill/{path.relative_to(ROOT)}"
        for name in ("flows", "tasks", "data")
        for path in ROOT.glob(f"{name}/**/*.py")
    }
    assert packed == expected

    # -S leaves the editable install out, and the path puts the dependencies back.
    path = f"{tmp_path / 'site'}:{sysconfig.get_path('purelib')}"
    environment = {"PYTHONPATH": path, "PREFECT_API_URL": server, "HOME": str(tmp_path)}
    for line in (["samples"], *jobs, ["demo"]):
        run = subprocess.run(
            [sys.executable, "-S", "-m", "graphmill", *line],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert run.returncode == 0, run.stderr
    samples = {each.name for each in ROOT.glob("data/**/*.[ct]sv")}
    assert {each.name for each in tmp_path.glob("data/**/*.*")} == samples
    assert f"The sample in {tmp_path / 'site'}" in run.stdout
