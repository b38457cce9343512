import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from hypothesis import Phase, settings

import graphmill
from graphmill.runtime import errors
from graphmill.runtime.devices import DriverError, Gpu, interpreted, total_memory
from graphmill.store.store import Store

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    phases=[Phase.generate],
)
settings.load_profile("seeded")

pytest_plugins = ["servers"]
collect_ignore = ["gpu"]  # It is a suite of its own, which devices/test_bare_machine.py runs.
errors.speaks_of_flags = True  # so that one pattern fits an error from a command and from Python

for name in [*os.environ]:
    if name.startswith(
        ("AWS_", "PG", "PREFECT_API_URL", "GRAPHMILL_STORE", "GRAPHMILL_REMOTE", "GRAPHMILL_API")
    ):
        del os.environ[name]
os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"


def pytest_configure(config):
    """Triton reads this as each kernel is defined, so one process has either a GPU or the interpreter."""
    with suppress(DriverError):
        if config.option.markexpr != "triton" and any(total_memory()):
            return
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The longest files go first, so that parallel workers end together."""
    longest = "test_serving.py", "test_sage_flow.py", "test_faults.py", "test_commands.py"
    items.sort(key=lambda item: (*longest, item.path.name).index(item.path.name))
    for item in items:
        if {"server", "command"} & set(item.fixturenames):
            item.add_marker(pytest.mark.server)
        if interpreted() and item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))
        elif "gpu" in item.fixturenames:
            item.add_marker(pytest.mark.triton if interpreted() else pytest.mark.gpu)


@pytest.fixture
def gpu():
    """A real one, or Triton's interpreter."""
    pytest.importorskip("triton")
    from graphmill.runtime.gpu import using

    with using(found := Gpu(0, 1 << 30)):
        yield found


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The address of one real Prefect server for the whole run."""
    from graphmill.orchestration.server import embedded_server

    home = tmp_path_factory.mktemp("server")
    os.environ["PREFECT_HOME"] = str(home / "client")
    with embedded_server(Store(home)) as url:
        yield url


@pytest.fixture(autouse=True)
def abridged(request, monkeypatch):
    """Plots and trees take longer than most jobs here, so only the marked tests have them in full."""
    if not {"unabridged", "server"} & {each.name for each in request.node.iter_markers()}:
        monkeypatch.setattr("graphmill.report.plots.as_svg", lambda title, draw: "<svg/>")
        for name in ("LEAST_ROUNDS", "MOST_ROUNDS"):
            monkeypatch.setattr(f"graphmill.blending.plan.{name}", 3)


@pytest.fixture
def hasty(monkeypatch):
    """Rankers that hardly train, for a test that runs many jobs and does not look at their quality."""
    for name in ("LEAST_STEPS", "MOST_STEPS"):
        monkeypatch.setattr(f"graphmill.engines.links.ranker.{name}", 20)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def released(tmp_path):
    """A copy of a store of format 1, which has no marker. Its training data is in ../data."""
    home = shutil.copytree(Path(__file__).parent / "store/released/format-1", tmp_path / "released")
    return home / "store"


@pytest.fixture
def cli(capsys):
    """The command in this process. It returns the exit status, and all that was printed."""
    from graphmill.cli.main import main

    def run(*arguments):
        return main(list(map(str, arguments))), "".join(capsys.readouterr())

    return run


@pytest.fixture
def without_prefect(monkeypatch):
    """Stages as plain calls. Recording a flow on a server costs several times what a small job does."""
    from graphmill.cli import job_commands
    from graphmill.orchestration import job_flow
    from graphmill.orchestration.runs import prefect_task

    monkeypatch.setattr(prefect_task, "if_server_answers", lambda step: None)
    monkeypatch.setattr(job_flow.JobFlow, "_start", lambda flow, given, _: flow.fn(**given))
    monkeypatch.setattr(
        job_commands, "start_job", lambda engine, given, _: job_flow.job_flow(engine).fn(**given)
    )


@pytest.fixture
def run_flow(request, store):
    """A flow in this process: on the shared server if the test is marked `server`, or else bare.

    Keywords that the flow does not take go to its config, or to its resources. It uses the CPU unless told.
    """
    pytest.importorskip("prefect")
    from prefect.settings import PREFECT_API_URL, temporary_settings

    served = request.node.get_closest_marker("server") and "bare" not in request.keywords
    url = request.getfixturevalue("server" if served else "without_prefect")

    def run(name, config, data, /, *, store=store.root, device="cpu", **settings):
        flow = getattr(graphmill.flows, name)
        limits = {key: settings.pop(key) for key in vars(graphmill.Resources()) if key in settings}
        resources = graphmill.Resources(store=store, device=device, **limits)
        retraining = vars(graphmill.Retraining())
        if given := {key: settings.pop(key) for key in retraining if key in settings}:
            settings["retrain"] = graphmill.Retraining(**given)
        own = {key: settings.pop(key) for key in flow.parameters.properties if key in settings}
        with temporary_settings({PREFECT_API_URL: url} if served else {}):
            return flow(data, config(**settings), resources=resources, **own)

    return run


@pytest.fixture
def train(run_flow):
    return partial(run_flow, "train_sage", graphmill.SageConfig, epochs=4, hidden=16)


@pytest.fixture
def quantize(run_flow):
    return partial(run_flow, "quantize", graphmill.QuantizeConfig)


@pytest.fixture
def train_kge(run_flow):
    return partial(run_flow, "train_kge", graphmill.KgeConfig, epochs=3, width=16, batch_size=64)


@pytest.fixture
def train_links(run_flow):
    return partial(run_flow, "train_links", graphmill.LinkConfig, epochs=4, width=64)


@pytest.fixture
def train_trees(run_flow):
    """A quick model of a database. The question is that of tests/exports.py unless one is given."""
    from exports import LAPSE

    def run(data, question=LAPSE, **settings):
        given = {"read": graphmill.DatabaseOptions(**question), "epochs": 1, "model": "trees"}
        return run_flow("train_relational", graphmill.RelationalConfig, data, **given | settings)

    return run


@pytest.fixture
def command(store, tmp_path):
    """The command as a process. It uses the shared server only if given `url`."""

    def start(*arguments, url=None, wait=True, python=()):
        environment = os.environ | {"GRAPHMILL_STORE": str(store.root), "CUDA_VISIBLE_DEVICES": ""}
        environment |= {"PREFECT_HOME": str(tmp_path / "home")} | (
            {"PREFECT_API_URL": url} if url else {}
        )
        del environment["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"]
        line = [sys.executable, *python, "-m", "graphmill", *map(str, arguments)]
        options = {"env": environment, "cwd": tmp_path, "text": True}
        if wait:
            run = subprocess.run(line, capture_output=True, timeout=300, **options)
            assert run.returncode != -signal.SIGABRT, run.stderr
            return run
        started.append(
            subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
        )
        return started[-1]

    started = []
    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def page():
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-quic", "--disable-component-update", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=browser, args=quiet).new_page()


@pytest.fixture(scope="session")
def public_data():
    folder = Path(
        os.environ.get("GRAPHMILL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")
    )
    if not (folder / "cora").is_dir():
        pytest.skip("needs the public datasets: set GRAPHMILL_TEST_DATA to their folder")
    return folder
