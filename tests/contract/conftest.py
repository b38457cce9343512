"""Fixtures for the checks that every engine passes. Each check takes an engine's `name`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
from engine_cases import CASES

from graphmill.runtime.engines import engine_named

FIRST_SHARE = 0.95
"""The shared run leaves out the rest of the data, so that a later run has something to add."""


@dataclass(frozen=True)
class Run:
    """A finished job, whose data and store lie in `home`. Checks must leave both as they are."""

    home: Path
    data: Path
    store: Path
    summary: dict


@pytest.fixture
def engine(name):
    return engine_named(name)


@pytest.fixture
def case(name):
    return CASES[name]


def run_case(run_flow, name, data, **more):
    engine, case = engine_named(name), CASES[name]
    read = engine.read(**case.read)
    more |= {"out": data.parent / case.config["out"]} if "out" in case.config else {}
    return run_flow(engine.flow_name, engine.config, data, read=read, **case.config | more)


@pytest.fixture
def run_job(run_flow, name):
    """Run the engine's case on some data. The keywords are those of `run_flow`."""
    return partial(run_case, run_flow, name)


@pytest.fixture(scope="session")
def first_runs():
    return {}


@pytest.fixture
def first_run_of(run_flow, first_runs, tmp_path_factory):
    """Return an engine's first run in a new store. It is made once, and shared by all the checks."""

    def find(name):
        if name not in first_runs:
            home = tmp_path_factory.mktemp(name)
            data, store = CASES[name].write(home / "data", 1, FIRST_SHARE), home / "store"
            first_runs[name] = Run(home, data, store, run_case(run_flow, name, data, store=store))
        return first_runs[name]

    return find


@pytest.fixture
def first(first_run_of, name):
    return first_run_of(name)
