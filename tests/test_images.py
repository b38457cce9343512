"""The Dockerfile's steps, run in a new virtual environment. No image is built."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import httpx
import pytest
from pairs import tastes

ROOT = Path(__file__).parents[1]


def command_of(stage, text):
    body = text.partition(f" AS {stage}\n")[2].partition("\nFROM")[0]
    return [
        word
        for each in re.findall(r"(?m)^(?:ENTRYPOINT|CMD) (.*)", body)
        for word in json.loads(each)
    ]


@pytest.mark.server
def test_the_dockerfiles_steps_give_a_worker_and_a_service(server, tmp_path):
    """The new environment sees the tests' libraries, so that pip need not fetch torch again."""
    text, source, home = (ROOT / "Dockerfile").read_text(), tmp_path / "source", tmp_path / "env"
    source.mkdir()
    for *names, target in map(str.split, re.findall(r"(?m)^COPY (.*)", text)):
        for each in (ROOT / name for name in names):
            if each.is_dir():  # The kernels that are compiled already go along, to save time.
                shutil.copytree(each, source / target, symlinks=True)
            else:
                shutil.copy(each, source / target)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    (site,) = home.glob("lib/*/site-packages")
    (site / "tests.pth").write_text(sysconfig.get_path("purelib"))
    environment = {x: y for x, y in os.environ.items() if x != "PYTHONPATH"}
    environment |= {"PATH": f"{home / 'bin'}:{os.environ['PATH']}", "PREFECT_API_URL": server}
    environment["GRAPHMILL_API_TOKEN"] = "secret"
    options = {"env": environment, "cwd": tmp_path, "text": True}
    (install,) = re.findall(r"(?m)^RUN (pip .*)", text)
    subprocess.run(f"python -m {install}", shell=True, check=True, **options | {"cwd": source})
    shutil.copytree(
        source / "src/graphmill", site / "graphmill", ignore=only_kernels, dirs_exist_ok=True
    )
    shutil.rmtree(source)
    assert (home / "bin/graphmill").exists()

    tastes().write_csv(tmp_path / "pairs.csv")
    (tmp_path / "job.toml").write_text(
        'job = "links"\nname = "shop"\ndata = "pairs.csv"\nepochs = 1'
    )
    here = {
        "/job/job.toml": "job.toml",
        "/model.zip": "model.zip",
        "0.0.0.0": "127.0.0.1",
        "8000": "0",
    }
    worker, service = (
        [here.get(x, x) for x in command_of(each, text)] for each in ("worker", "api")
    )
    subprocess.run(worker, check=True, **options)
    subprocess.run(["graphmill", "pack", "shop", "--out", "model.zip"], check=True, **options)
    shutil.rmtree(tmp_path / ".graphmill")
    with subprocess.Popen(service, stdout=subprocess.PIPE, **options) as process:
        try:
            address = re.search(r"http://[\d.]+:\d+", process.stdout.readline())[0]
            request = {"json": {"ids": ["u1"]}, "headers": {"Authorization": "Bearer secret"}}
            answer = httpx.post(f"{address}/models/shop/recommend", trust_env=False, **request)
        finally:
            process.terminate()
    assert len(answer.json()["results"]) == 10


def only_kernels(folder, names):
    return [x for x in names if not (x.endswith((".nbi", ".nbc")) or Path(folder, x).is_dir())]
