import re
import shlex
from pathlib import Path

import pytest

from graphmill.cli.commands import app
from graphmill.cli.examples import TOPICS
from graphmill.cli.main import main

ROOT = Path(__file__).parents[2]
FLAG = r"(?<![\w-])--[a-z][a-z0-9-]*"


def commands(node=app, words=()):
    yield words, node
    for name in (each for each in node if not each.startswith("-")):
        yield from commands(node[name], (*words, name))


def flags_of(node):
    arguments = node.assemble_argument_collection() if node.default_command else ()
    return [each for each in arguments if each.show]


@pytest.mark.parametrize("words", dict(commands()), ids=" ".join)
def test_help_begins_with_an_example_and_fits_two_screens(words, capsys, monkeypatch):
    node = dict(commands())[words]
    monkeypatch.setenv("COLUMNS", "100")
    assert main([*words, "--help"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 48 and lines[2] == "Example:"
    topic, names = TOPICS[" ".join(words)], {each.name for each in flags_of(node)}
    assert {f"--{each}" for each in topic.flags.split()} <= names
    for example in re.findall(r"(?m)^graphmill ([^>\n]*)", topic.examples):
        app.parse_args(shlex.split(example, comments=True), exit_on_error=False)
    assert main([*words, "--help-all"]) == 0
    listed = set(re.findall(r"(?m)^  (--[\w-]+|[A-Z]+)", capsys.readouterr().out))
    assert names <= listed


def test_flags_that_only_switch_off_a_mechanism_are_left_to_help_all(capsys):
    main(["train", "sage", "--help"])
    assert "packing" not in capsys.readouterr().out
    main(["train", "sage", "--help-all"])
    assert "--no-packing" in capsys.readouterr().out


def test_every_flag_that_a_message_names_exists():
    known = {name for _, node in commands() for each in flags_of(node) for name in each.names}
    known |= {"--help", "--help-all", "--version", "--format"}  # The last is a flag of `aws`.
    sources = [each for top in ("src", "tasks", "flows") for each in (ROOT / top).glob("**/*.py")]
    named = {
        (flag, file.name)
        for file in sources
        for text in re.findall(r'"[^"\n]* [^"\n]*"', file.read_text())
        for flag in re.findall(FLAG + r"(?![\w{:-])", text)
    }
    assert len(named) > 200
    assert {each for each in named if each[0] not in known} == set()
