"""What a new user meets: proposed questions, notes, and remedies."""

import re
import shlex
from pathlib import Path

import pytest

import graphmill
from graphmill.cli.main import main
from graphmill.cli.output import progress_bars
from graphmill.runtime.addresses import require_extra
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note, status

SAMPLES = Path(graphmill.__file__).parent / "data"


def proposed(capsys, store, *arguments):
    assert main(["train", "relational", *map(str, arguments), "--store", str(store.root)]) == 2
    said = capsys.readouterr().err
    return [shlex.split(each) for each in re.findall(r"(?m)^  graphmill (.*)", said)], said


def value(command, flag):
    return command[command.index(flag) + 1] if flag in command else None


def test_a_path_alone_gets_questions_that_suit_the_data(capsys, store):
    commands, _ = proposed(capsys, store, SAMPLES / "shop")
    assert [[value(x, y) for y in ("--entity", "--outcome", "--horizon")] for x in commands] == [
        ["customers", "count(*) = 0", "30d"],
        ["customers", "sum(amount)", "30d"],
        ["products", "sum(amount)", "30d"],
    ]
    commands, _ = proposed(capsys, store, SAMPLES / "shop", "--entity", "products")
    assert {value(each, "--entity") for each in commands} == {"products"}


def test_proposed_commands_run_as_they_are(capsys, store, tmp_path):
    text = (SAMPLES / "payments/payments.csv").read_text().replace("amount", "net amount")
    (file := tmp_path / "my payments.csv").write_text(text)
    commands, _ = proposed(capsys, store, file, "--no-day-first")
    assert value(commands[0], "--label-column") == "is_fraud"
    assert (
        value(commands[2], "--outcome") == 'sum("net amount")' and "--no-day-first" in commands[2]
    )
    for each in (commands[0], commands[2]):
        assert main([*each, "--model", "trees"]) == 0


def test_data_without_times_or_labels_gets_a_remedy(capsys, store, tmp_path):
    (file := tmp_path / "pairs.csv").write_text("a,b\n1,2\n3,4\n")
    commands, said = proposed(capsys, store, file)
    assert not commands and "--label-column" in said


def test_notes_stand_once_in_the_summary(capsys, store):
    line = ["train", "relational", str(SAMPLES / "shop"), "--store", str(store.root)]
    line += ["--entity", "customers", "--outcome", "count(*) = 0", "--horizon", "30d"]
    for _ in ("trained", "cached"):
        assert main([*line, "--model", "trees", "--hidden", "8"]) == 0
        out, err = capsys.readouterr()
        assert re.search(r"(?ms)^verdict .*^note +Not used, since --model trees", out)
        assert (out + err).count("Not used, since") == 1


def test_notes_follow_all_progress_even_if_the_work_fails(capsys):
    with pytest.raises(InputError), progress_bars():
        note("Rows were dropped.")
        status("Waiting.")
        note("Rows were dropped.")
        raise InputError
    assert capsys.readouterr().err == "Waiting.\nRows were dropped.\n"


@pytest.mark.parametrize("extra", ["api", "delta", "postgres", "ray", "s3", "text"])
def test_a_missing_extra_names_its_own_packages(extra):
    with pytest.raises(InputError, match=r"`pip install '[a-z-]+>=") as error:
        require_extra("no_such_module", extra, "This")
    assert "graphmill" not in str(error.value)
