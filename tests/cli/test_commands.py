import json
import re
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from forked import until
from graphs import planted

import graphmill
from graphmill.cli.commands import app
from graphmill.cli.flags import config_of
from graphmill.cli.main import main
from graphmill.cli.output import progress_bars
from graphmill.orchestration.server import store_server
from graphmill.runtime.progress import Bar, note
from graphmill.store.marker import MARKER


def recorded(store, query):
    with closing(sqlite3.connect(store.root / "prefect" / "prefect.db")) as database:
        return database.execute(query).fetchall()


def imported(process):
    return set(re.findall(r"^import time:.*\| +(\w+)$", process.stderr, re.MULTILINE))


def servers_of(store):
    found = psutil.process_iter(["cwd", "status"])
    return [each for each in found if each.info["cwd"] == str(store.root / "prefect")]


def test_the_demo_tells_its_story_without_any_set_up(command, store):
    done = command("demo")
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    story = "generated", "beats every baseline", "not read again", "demo@2", "Customer ", "(for)"
    places = [done.stdout.index(each) for each in story]
    assert places == sorted(places)
    assert Path(re.search("The model's page is (.*)", done.stdout)[1]).is_file()


def test_a_job_needs_no_set_up_and_its_second_run_is_cached(command, store, tmp_path):
    job = "train", "sage", Path(graphmill.__file__).parent / "data/papers", "--name", "demo"
    first = command(*job)
    assert first.returncode == 0, first.stderr
    assert "Traceback" not in first.stderr
    assert all(text in first.stdout for text in ("partition", "cache hits", "beats every baseline"))

    second = command(*job, "--json", python=("-X", "importtime"))
    result = json.loads(second.stdout)
    assert (result["model"], result["promoted"]) == ("demo@1", True)
    assert result["metrics"]["test"]["accuracy"] > 0.8
    assert result["peak_memory_bytes"] > 20 << 20
    assert not imported(second) & {"torch", "numba"}
    assert (result["outcome"], len(recorded(store, "select * from flow_run"))) == ("unchanged", 1)

    with store_server(store, 0):  # the second run needed no server, and the next one records it
        pass
    count = len(result["stages"])
    assert recorded(store, "select state_name, count(*) from task_run group by 1") == [
        ("Cached", count),
        ("Completed", count),
    ]
    assert recorded(store, "select name, state_name from flow_run order by start_time") == [
        ("demo on papers: demo@1 promoted", "Completed"),
        ("demo on papers: demo@1 unchanged", "Completed"),
    ]
    ((inputs,),) = recorded(store, "select task_inputs from task_run where name = 'evaluate'")
    assert json.loads(inputs)["network"], "the stage graph has lost an edge"
    assert not servers_of(store)

    for name in ("predict", "export"):
        run = command(name, "demo", "--out", f"{name}.csv", python=("-X", "importtime"))
        assert len((tmp_path / f"{name}.csv").read_text().splitlines()) == 1201
        assert "torch" in imported(run)
        assert "prefect" not in imported(run)


def test_progress_is_drawn_as_bars_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with progress_bars(), Bar("train", 4) as bar:
        bar.advance(2, "epoch [2]")
        note("[bold]a user's text")
    drawn = capsys.readouterr().err
    assert "━" in drawn
    assert "[bold]a user's text" in drawn


def test_help_imports_nothing_heavy(command):
    run = command("train", "sage", "--help", python=("-X", "importtime"))
    assert "--epochs" in run.stdout
    assert "cyclopts" in imported(run)
    assert not imported(run) & {"prefect", "torch", "numba", "numpy", "polars", "pyarrow"}


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--epochs", "0"], "--epochs is 0"),
        (["--epochs", "many"], "--epochs"),
        (["--dropout", "1"], "--dropout"),
        (["--lr", "nan"], "--learning-rate"),
        (["--fanouts", "5,x"], "--fanouts"),
        (["--fanouts", "-1,5", "--layers", "3"], "--layers is 3"),
        (["--epoks", "3"], "--epoks"),
        (["--memory", "much"], "not a size"),
        (["--memory", "100MiB"], "Pass --memory"),
        (["--label-column", "kind"], "no column 'kind'"),
        (["--name", "../x"], "--name"),
        (["--gpus", "0,99"], "--gpus"),
        (["--gpus", "first"], "numbers with commas"),
        (["--gpu-memory", "all"], "not a size"),
        (["--edges", "gone.csv"], "gone.csv"),
    ],
)
def test_usage_errors_exit_2_before_anything_starts(store, tmp_path, capsys, arguments, phrase):
    data = planted().write_tables(tmp_path / "data")
    assert main(["train", "sage", str(data), "--store", str(store.root), *arguments]) == 2
    printed = capsys.readouterr()
    assert phrase in printed.err
    assert not printed.out
    assert not store.root.exists()


def test_ingest_describes_files_named_otherwise(store, tmp_path, capsys):
    (tmp_path / "people.csv").write_text("who,team,name,age\na,x,Ann,30\nb,y,Bo,40\n")
    (tmp_path / "knows.tsv").write_text("source\ttarget\na\tb\nb\ta\n")
    files = ["--nodes", str(tmp_path / "people.csv"), "--edges", str(tmp_path / "knows.tsv")]
    columns = ["--id-column", "who", "--label-column", "team"]
    assert main(["ingest", *files, *columns, "--store", str(store.root), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (
        result["dataset"].items() >= {"nodes": 2, "edges": 1, "features": 1, "classes": 2}.items()
    )
    assert result["repeated_edges"] == 1
    assert "'name'" in result["notes"][0]
    taken = [each["read as"].partition(",")[0].partition(":")[0] for each in result["columns"]]
    assert taken == ["id", "label", "left out", "number", "source", "target"]


def test_bad_data_found_inside_the_flow_is_one_message(command, server, store, tmp_path):
    data = planted().write_tables(tmp_path / "data")
    with (data / "edges.csv").open("a") as edges:
        edges.write("0,300\n")
    run = command("train", "sage", data, url=server)
    assert (run.returncode, run.stdout) == (2, "")
    assert run.stderr.startswith(f"{data / 'edges.csv'}, line 1202: target '300'")
    assert len(run.stderr.splitlines()) == 2
    assert {each.name for each in store.root.iterdir()} == {MARKER, "locks", "runs", "scratch"}


BUSY_AT_EXIT = """
import atexit, sys, threading, torch
from graphmill.cli import main

def work():
    while True:
        torch.ones(64, 64).sum()

def run(_):
    atexit.register(print, "the handlers ran", end="")
    threading.Thread(target=work, daemon=True).start()
    return 2

main._run = run
sys.exit(main.main())
"""


def test_a_background_thread_does_not_abort_the_command_as_it_ends():
    run = subprocess.run([sys.executable, "-c", BUSY_AT_EXIT], capture_output=True)
    assert (run.returncode, run.stdout) == (2, b"the handlers ran")


def test_the_least_budget_that_is_named_is_accepted(command, server, tmp_path):
    job = ("train", "sage", planted().write_tables(tmp_path / "data"), "--epochs", 1)
    least = re.search(r"Pass --memory (\S+)", command(*job, "--memory", "1MiB").stderr)[1]
    assert command(*job, "--memory", least, url=server).returncode == 0


def test_a_killed_job_leaves_no_server(command, store, tmp_path):
    process = command("quantize", planted().write_arrays(tmp_path / "data"), wait=False)
    (running,) = until(lambda: servers_of(store))
    listening = [each.laddr.ip for each in running.net_connections() if each.status == "LISTEN"]
    process.kill()
    assert listening == ["127.0.0.1"]
    until(lambda: not servers_of(store))


def test_a_server_that_does_not_answer_is_one_message(command, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        run = command("demo", url=f"http://127.0.0.1:{unused.getsockname()[1]}/api")
    assert run.returncode == 2
    assert "PREFECT_API_URL" in run.stderr
    assert "Traceback" not in run.stderr


def test_flags_for_reading_reach_either_kind_of_data(store, tmp_path, capsys):
    (tmp_path / "nodes.csv").write_text("id,label,a,b,c\nä,x,1,2,3\nö,y,1,5,6\n", "cp1252")
    (tmp_path / "edges.csv").write_text("ä,ö\n", "cp1252")
    flags = ["--encoding", "cp1252", "--no-header", "--store", str(store.root)]
    assert main(["ingest", str(tmp_path), "--feature-columns", "a,b", *flags]) == 0
    assert re.search(r"1 edges, 2 features(?s:.*)c +left out: ignored", capsys.readouterr().out)
    assert main(["ingest", str(tmp_path / "edges.csv"), "--holdout", "0", *flags]) == 0
    assert "2 entities" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], None),
        (["--warm-start"], True),
        (["--warm-start", "m@2"], "m@2"),
        (["--margin", "0"], None),
    ],
)
def test_warm_start_takes_a_model_or_nothing(flags, expected):
    given = app.parse_args(["train", "kge", "data", *flags, "--json"])[1].arguments.get("retrain")
    assert getattr(config_of(given), "warm_start", None) == expected


def test_ingest_describes_a_graph_editors_export_without_labels(store, tmp_path, capsys):
    rows = "".join(f"{i},Person {i},{i % 3}\n" for i in range(34))
    (tmp_path / "nodes.csv").write_text("Id,Label,modularity_class\n" + rows)
    (tmp_path / "edges.csv").write_text(
        "Source,Target,Type,Label\n0,1,Undirected,\n1,0,Undirected,\n"
    )
    given = [str(tmp_path), "--store", str(store.root)]
    assert main(["ingest", *given]) == 0
    out = capsys.readouterr().out
    assert out.startswith("34 nodes, 1 edges, 1 features\n") and "--label-column" in out
    assert "edges.csv: 1 of 2 rows are used. Left out: 1 (repeated)." in out
    assert main(["ingest", *given, "--label-column", "modularity_class"]) == 0
    assert "3 classes" in capsys.readouterr().out
