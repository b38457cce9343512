"""Runs this folder's checks on a GPU or, with TRITON_INTERPRET=1, in Triton's interpreter.

A fault in a kernel spoils CUDA for its whole process, or kills it. So the checks run in a child process,
which reports each result and stops at its first failure. A new child then goes on with the next check.
A check that is skipped has failed.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile

import pytest

from graphmill.runtime.devices import Gpu, interpreted, total_memory, why_no_gpu

CHILD = "GRAPHMILL_GPU_CHECKS"
"""A child finds here the pipe for its reports, and how many checks are done."""
LONGEST_SECONDS = 600


class Child:
    def __init__(self, config, pipe, done):
        self._config, self._pipe, self._done = config, os.fdopen(int(pipe), "w", 1), int(done)

    def pytest_collection_finish(self, session):
        del session.items[: self._done]

    def pytest_runtest_logstart(self):
        signal.alarm(LONGEST_SECONDS)

    def pytest_runtest_logreport(self, report):
        plain = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        print(json.dumps(plain), file=self._pipe)


def pytest_configure(config):
    if CHILD in os.environ:
        config.pluginmanager.register(Child(config, *os.environ[CHILD].split()))
    elif not interpreted() and not any(total_memory()):
        raise pytest.UsageError(
            f"This machine has {why_no_gpu()}. To use Triton's interpreter, set TRITON_INTERPRET=1."
        )


def pytest_collection_modifyitems(items):
    other = "gpu" if interpreted() else "interpreter"
    items[:] = [each for each in items if not each.get_closest_marker(other)]


def _no_skipping(report):
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"It was skipped: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skipping((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skipping((yield))


def _run_child(config, items, done):
    """Pass a child's reports on. Return how many checks are then done, with any that it died in."""
    hook, given, (reading, writing) = config.hook, config.invocation_params, os.pipe()
    command, first = [sys.executable, "-m", "pytest", *given.args, "--exitfirst"], done
    place = {"cwd": given.dir, "env": os.environ | {CHILD: f"{writing} {done}"}}
    with tempfile.TemporaryFile("w+") as log, open(reading) as reports:
        child = subprocess.Popen(command, stdout=log, stderr=log, pass_fds=[writing], **place)
        os.close(writing)
        has_failed = False
        for line in reports:
            report = hook.pytest_report_from_serializable(config=config, data=json.loads(line))
            if report.when == "setup":
                hook.pytest_runtest_logstart(nodeid=report.nodeid, location=report.location)
            hook.pytest_runtest_logreport(report=report)
            done, has_failed = done + (report.when == "teardown"), has_failed or report.failed
        status = child.wait()
        if done == len(items) or (has_failed and done > first and status == 1):
            return done
        log.seek(0)
        cause = f"Its process ended with status {status}.\n{log.read()[-3000:]}"
    item = items[done]
    crash = pytest.TestReport(item.nodeid, item.location, {}, "failed", cause, "call")
    hook.pytest_runtest_logreport(report=crash)
    return done + 1


def pytest_runtestloop(session):
    if CHILD in os.environ or session.testsfailed or session.config.option.collectonly:
        return None
    done = 0
    while done < len(session.items) and not session.shouldfail:
        done = _run_child(session.config, session.items, done)
    return True


@pytest.fixture
def gpu():
    from graphmill.runtime.gpu import using

    with using(found := Gpu(0, 1 << 30)):
        yield found
