import json
import re
import shlex
import shutil
from pathlib import Path

import httpx
import make_settings
import pytest
import report

import graphmill
from graphmill.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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
    assert report.contest_table(json.loads(report.CONTESTS.read_text())) in report.PAGE.read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        titles = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in titles]


def test_the_readmes_commands_run(server, command, store, tmp_path, monkeypatch, capsys):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    for folder in ("data", "deployments"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHMILL_STORE", str(store.root))
    shown = re.findall("^graphmill (.*)", "".join(PAGES[0].read_text().split("```")[1::2]), re.M)
    *jobs, serve = (shlex.split(line, comments=True) for line in shown)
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
