import json
from pathlib import Path

import pytest
from triples import ring, write

from graphmill import InputError, QuantizeConfig
from graphmill.cli.job_file import read_job_file

EXAMPLES = sorted((Path(__file__).parents[2] / "deployments").glob("*.toml"))


def test_a_job_file_gives_what_the_same_flags_do(command, server, tmp_path):
    write(tmp_path / "jobs" / "ring.tsv", ring())
    (tmp_path / "jobs" / "a.toml").write_text(
        'job = "kge"\ndata = "ring.tsv"\nepochs = 2\nlimit = 500\nn3 = 0\n'
    )
    first = json.loads(command("run", "jobs/a.toml", "--json", url=server).stdout)
    flags = ("--epochs", 2, "--limit", 500, "--n3", 0)
    second = command(
        "train", "kge", "jobs/ring.tsv", *flags, url=server, python=("-X", "importtime")
    )
    assert (first["model"], first["dataset"]["triples"]) == ("ring@1", 500)
    assert "ring@1" in second.stdout
    assert " numba\n" not in second.stderr


def test_keys_go_to_their_configs_and_paths_start_at_the_file(tmp_path):
    text = 'job = "sage"\ndata = "d"\nfanouts = [5, 2]\nnodes = "n.csv"\nstore = "s"\n[quantize]\nratio = 8'
    (path := tmp_path / "a.toml").write_text(text, "utf-8-sig")
    found = read_job_file(path).arguments
    assert (found["data"], found["read"].nodes, found["resources"].store) == tuple(
        tmp_path / each for each in ("d", "n.csv", "s")
    )
    assert (found["config"].fanouts, found["quantize"]) == ((5, 2), QuantizeConfig(ratio=8))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('job = "kge"\nlerning_rate = 1', "The nearest is 'learning_rate'"),
        ('job = "kge"\nepochs = "many"', "epochs is 'many'"),
        ('job = "kge"\nepochs = 0', "at least 1"),
        ('job = "kg"', "needs job"),
        ("job = kge", "line 1"),
    ],
)
def test_a_bad_job_file_is_named_with_the_cause(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=f"a.toml.*{message}"):
        read_job_file(tmp_path / "a.toml")


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_are_valid(path):
    assert read_job_file(path).arguments["name"] == path.stem
