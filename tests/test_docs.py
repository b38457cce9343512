import inspect
import json
import os
import re
from pathlib import Path

import httpx
import make_settings
import pytest
import report
import transcripts
from reading import readme_commands
from servers import free_port

import graphmill
from graphmill.cli.commands import app
from graphmill.cli.main import main

ROOT = Path(__file__).parents[1]
FLAG = r"(?<![\w-])--[a-z][a-z0-9-]*"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
OTHER_PROGRAMS = re.compile(
    r"(?:^|`)(?:\$ )?(?:prefect|ray|docker|curl|pytest|python benchmarks)[^`\n]*", re.M
)


def test_the_settings_page_is_current_and_has_every_public_config():
    assert make_settings.PAGE.read_text() == make_settings.page(), "run `make docs`"
    public = (getattr(graphmill, name) for name in graphmill.__all__)
    configs = {each for each in public if hasattr(each, "__post_init__")}
    assert configs == {config for config, _ in make_settings.GROUPS.values()}


def test_the_python_page_has_every_public_name():
    text = (ROOT / "docs" / "python.md").read_text()
    methods = [name for name in dir(graphmill.Model) if not name.startswith("_")]
    names = [*graphmill.__all__, *graphmill.flows.__all__, *methods]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", text)] == []


def test_the_table_of_peers_is_the_one_measured():
    contests = json.loads(report.CONTESTS.read_text())
    assert report.contest_table(contests) in report.PAGE.read_text()
    readme = report.PAGE.parents[1].joinpath("README.md").read_text()
    for each in (x for x in contests if "from the files" in x["work"]):
        assert f"| {each['theirs']['seconds'] / each['ours']['seconds']:.1f} |" in readme


def test_public_functions_describe_each_argument():
    owners = graphmill.Model, graphmill.LiveModel
    functions = [getattr(graphmill, name) for name in graphmill.__all__]
    functions += [y for each in owners for x, y in vars(each).items() if not x.startswith("_")]
    functions += [getattr(graphmill.flows, name).fn for name in graphmill.flows.__all__]
    missing = [
        (each.__name__, name)
        for each in filter(inspect.isfunction, functions)
        for name in inspect.signature(each).parameters
        if name != "self" and f" {name}: " not in each.__doc__
    ]
    assert missing == []


def flags_by_command(node=app, words=()):
    found = {}
    for name in (each for each in node if not each.startswith("-")):
        found |= flags_by_command(node[name], (*words, name))
    arguments = node.assemble_argument_collection() if node.default_command else ()
    return found | {
        words: {"--help", "--help-all", "--version"} | {x for each in arguments for x in each.names}
    }


def unknown_words(text, flags):
    """Return the commands that do not exist, and the flags that their command, or any, lacks."""
    text, found = OTHER_PROGRAMS.sub("", text), []
    for line in re.findall(r"(?m)(?:^(?:\$ )?|`)graphmill ([^`#\n]*)", code_of(text)):
        words = tuple(line.split())
        command = max((each for each in flags if words[: len(each)] == each), key=len)
        has_more = any(each[:-1] == command for each in flags if each)
        if has_more and words[len(command) :] and words[len(command)][0].islower():
            found.append(" ".join(words[: len(command) + 1]))
        found += [each for each in re.findall(FLAG, line) if each not in flags[command]]
    anywhere = set().union(*flags.values())
    return found + [each for each in re.findall(FLAG, code_of(text)) if each not in anywhere]


def code_of(text):
    return "\n".join(re.findall(r"(?s)```.*?```|`[^`\n]*`", text))


def test_every_command_and_flag_in_the_manual_exists():
    flags = flags_by_command()
    planted = "`graphmill train sag` `graphmill predict m --top 3` `--memroy`"
    assert unknown_words(planted, flags) == ["train sag", "--top", "--memroy"]
    benchmarks = "".join(each.read_text() for each in ROOT.glob("benchmarks/*.py"))
    flags[()] |= set(re.findall(r'add_argument\(\s*"(--[a-z-]+)"', benchmarks)) | {"--no-"}
    found = {page.name: unknown_words(page.read_text(), flags) for page in PAGES}
    assert {name: words for name, words in found.items() if words} == {}


def test_samples_never_replaces_a_file(tmp_path, capsys):
    (tmp_path / "facts.tsv").write_text("mine")
    assert main(["samples", str(tmp_path)]) == 0
    assert "1 were there already" in capsys.readouterr().out
    assert (tmp_path / "facts.tsv").read_text() == "mine"
    assert (tmp_path / "shop/orders.csv").read_bytes() == (
        ROOT / "data/shop/orders.csv"
    ).read_bytes()


def outline(page):
    """Return the words that begin the lines of output, which do not depend on the processor."""
    blocks = "".join(body for kind, body in transcripts.BLOCK.findall(page) if kind == "console")
    return set(re.findall(r"(?m)^[a-zA-Z{][a-z\",_]+(?=[ ,:])", blocks))


@pytest.mark.parametrize("page", transcripts.TUTORIALS, ids=lambda page: page.name)
def test_a_tutorial_runs_and_prints_what_it_shows(server, tmp_path, page):
    text = page.read_text().replace("1_000_000", "20_000").replace("--port 4200", "--port 0")
    text = re.sub(r"(--port |localhost:)8000", rf"\g<1>{free_port()}", text)
    environment = os.environ | {"PREFECT_API_URL": server, "PREFECT_HOME": str(tmp_path / "home")}
    shown, printed = outline(text), outline(transcripts.replayed(text, tmp_path, environment))
    assert "verdict" in shown & printed and len(shown & printed) >= 0.8 * len(shown), (
        shown - printed
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        titles = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in titles]


def test_the_readmes_commands_run(server, command, store, tmp_path, monkeypatch, capsys):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHMILL_STORE", str(store.root))
    *jobs, serve = readme_commands()
    with temporary_settings({PREFECT_API_URL: server}):
        for line in jobs:
            capsys.readouterr()
            assert main(line) == 0, line
    assert "paper-" in capsys.readouterr().out
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 1201
    serving = command(*serve, "--port", 0, wait=False)
    address = re.search(r"http://127\.0\.0\.1:\d+", serving.stdout.readline())[0]
    assert httpx.get(f"{address}/api/health").json() is True
    serving.terminate()
    serving.wait(60)
