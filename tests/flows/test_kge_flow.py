import time
from dataclasses import fields
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from forked import all_gone, until
from interruptions import interrupted
from triples import all_scores, named, ring, write

from graphmill import InputError, KgeConfig, TripleOptions, load_model
from graphmill.cli.main import main
from graphmill.engines.kge.evaluation import evaluate, rank_metrics
from graphmill.engines.kge.plan import TableLayout
from graphmill.engines.kge.tables import EmbeddingTables
from graphmill.runtime.memory import GIB

ROWS = ring()


@pytest.fixture
def data(tmp_path):
    return write(tmp_path / "ring.tsv", ROWS)


def tables(result):
    names = ("entities", "relations", "gates")
    return np.concatenate([np.load(f"{result['model_path']}/{name}.npy").ravel() for name in names])


def stage(result, name):
    return next(Path(each["path"]) for each in result["stages"] if each["name"] == name)


def repeated(result):
    return " ".join(each["name"] for each in result["stages"] if not each["cached"])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"shared_negatives": 10, "group_size": 8, "p": 1, "q": 2, "learn_gates": True},
        {"negatives": 8, "optimizer": "adam", "learning_rate": 0.05},
        {"partitions": 7},
    ],
    ids=str,
)
def test_each_regime_learns_the_ring(train_kge, data, settings):
    result = train_kge(data, epochs=25, width=32, **settings)
    assert result["dataset"].items() >= {"entities": 60, "relations": 3, "triples": 720}.items()
    assert result["metrics"]["test"]["mrr"] > 0.8
    assert result["metrics"]["test"].keys() == {"mrr", "hits@1", "hits@3", "hits@10"}


def test_only_what_changed_runs_again(train_kge, data):
    assert (
        repeated(train_kge(data))
        == "index bucket train merge evaluate baselines assess plots register promote"
    )
    assert repeated(train_kge(data, n3=0.1)) == "train merge evaluate assess plots register promote"
    assert (
        repeated(train_kge(data, eval_triples=5))
        == "evaluate baselines assess plots register promote"
    )
    assert (
        repeated(train_kge(data, partitions=3))
        == "bucket train merge evaluate assess plots register promote"
    )


OTHER_VALUES = {
    "model": "distmult", "p": 2, "q": 3, "learn_gates": True, "width": 8, "shared_negatives": 5,
    "group_size": 3, "batch_size": 9, "n3": 0.5, "dropout": 0.1, "optimizer": "adam", "learning_rate": 0.5,
    "initial_scale": 0.1, "epochs": 1, "patience": 1, "seed": 1, "partitions": 5, "resident_partitions": 3,
    "valid_triples": 2, "eval_triples": 2, "negatives": 2, "decay": True,
}  # fmt: skip


def test_every_setting_makes_a_new_version(train_kge, data):
    assert set(OTHER_VALUES) == {each.name for each in fields(KgeConfig)}
    base = {"epochs": 2, "partitions": 4}
    runs = [
        train_kge(data, **base | change)
        for change in ({}, *({k: v} for k, v in OTHER_VALUES.items()))
    ]
    assert runs[-1]["model"] == f"ring@{len(runs)}"
    assert len({tables(run).tobytes() for run in runs}) >= len(runs) - 3  # three only judge


@pytest.mark.parametrize(
    "settings",
    [
        {
            "p": 1,
            "q": 1,
            "width": 15,
            "learn_gates": True,
            "dropout": 0.2,
            "partitions": 3,
            "shared_negatives": 9,
        },
        {"p": 0, "q": 2, "width": 15, "negatives": 2, "optimizer": "adam"},
    ],
    ids=["softmax", "bce"],
)
def test_two_workers_match_one_and_the_merged_model_scores_as_its_shards(train_kge, data, settings):
    one, two = (train_kge(data, workers=count, initial_scale=0.1, **settings) for count in (1, 2))
    np.testing.assert_allclose(tables(two), tables(one), atol=2e-4)
    layout = TableLayout(60, 3, settings["p"], settings["q"], 15, settings.get("partitions", 1), 2)
    files = [stage(two, "index") / f"{split}.npy" for split in ("train", "valid", "test")]
    assert (
        rank_metrics(
            evaluate(EmbeddingTables(stage(two, "train"), layout), files[2], 99, files, GIB)[0]
        )
        == two["metrics"]["test"]
    )
    assert not [
        each for each in psutil.Process().children() if "worker_process" in str(each.cmdline())
    ]


@pytest.mark.parametrize("damaged", [False, True])
def test_adams_state_is_resumed_unless_it_is_damaged(train_kge, data, store, tmp_path, damaged):
    train = partial(train_kge, data, epochs=4, optimizer="adam")
    unbroken = train(store=tmp_path / "other")
    with interrupted():
        train()
    if damaged:
        next(store.root.glob("work/*/2/entity-state*")).write_bytes(b"")
    again = train()
    assert again["resumed_after"] == ([] if damaged else [2])
    assert (tables(again) == tables(unbroken)).all()
    assert not list(store.root.glob("work/*"))


def test_test_triples_have_no_say_in_the_model(train_kge, tmp_path):
    results = []
    for name, test in (("a", ROWS[1::16]), ("b", ROWS[2::16])):
        for split, rows in (
            ("train", ROWS[3::4] + ROWS[4::8]),
            ("valid", ROWS[::16]),
            ("test", test),
        ):
            write(tmp_path / name / f"{split}.tsv", rows)
        results.append(train_kge(tmp_path / name))
    assert (tables(results[0]) == tables(results[1])).all()
    assert results[0]["valid_by_epoch"] == results[1]["valid_by_epoch"]


def test_a_reloaded_models_metrics_equal_pykeens_on_the_same_scores(
    train_kge, data, store, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYSTOW_HOME", str(tmp_path / "pystow"))
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models import FixedModel
    from pykeen.triples import KGInfo

    result = train_kge(data, p=1, q=2, epochs=1, partitions=3)
    model = load_model("ring", store.root)

    class Saved(FixedModel):
        def score_t(self, pairs, **_):
            return all_scores(model.path, 1, pairs[:, 0], 2 * pairs[:, 1])

        def score_h(self, pairs, **_):
            return all_scores(model.path, 1, pairs[:, 1], 2 * pairs[:, 0] + 1)

    splits = [
        torch.from_numpy(np.load(model.path / f"{name}.npy")).long()
        for name in ("train", "valid", "test")
    ]
    found = RankBasedEvaluator().evaluate(
        Saved(triples_factory=KGInfo(60, 3, False)),
        splits[2],
        16,
        use_tqdm=False,
        additional_filter_triples=splits,
    )
    assert model.metrics == result["metrics"]
    assert 0.05 < model.metrics["test"]["mrr"] < 0.9
    for name, value in model.metrics["test"].items():
        assert value == pytest.approx(found.get_metric(f"both.realistic.{name}"), rel=1e-6)


@pytest.mark.parametrize("rate", [1e15, 1e38])
def test_a_diverged_run_names_the_remedy_and_registers_nothing(train_kge, data, store, rate):
    with pytest.raises(InputError, match=r"diverged.*--learning-rate"):
        train_kge(data, learning_rate=rate)
    assert not list(store.root.glob("models/*"))


def test_workers_listen_only_on_loopback_and_end_with_their_job(command, server, data):
    job = command(
        "train",
        "kge",
        data,
        "--workers",
        2,
        "--epochs",
        10**6,
        "--patience",
        0,
        url=server,
        wait=False,
    )
    while job.poll() is None and not list(data.parent.glob("store/work/*/*/manifest.json")):
        time.sleep(0.1)
    workers = [each for each in psutil.Process(job.pid).children() if each.name() != "sh"]
    assert {link.laddr.ip for each in workers for link in each.net_connections()} == {"127.0.0.1"}
    job.kill()
    assert len(workers) == 2
    until(lambda: all_gone(workers))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--width 7", "Try 8"),
        ("--model distmult --q 1", "--model keci"),
        ("--negatives 1 --shared-negatives 5", "one of them"),
        ("--width 2 --workers 2", "--workers is 2"),
        ("--memory 100MiB", "Pass --memory"),
    ],
)
def test_bad_settings_are_refused_before_anything_starts(data, store, capsys, flags, message):
    assert main(["train", "kge", str(data), "--store", str(store.root), *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not store.root.exists()


@pytest.mark.parametrize(("name", "least"), [("umls", 0.92), ("kinship", 0.84)])
def test_default_settings_reach_their_mrr(run_flow, public_data, name, least):
    assert run_flow("train_kge", KgeConfig, public_data / name)["metrics"]["test"]["mrr"] >= least


def test_one_triple_trains_without_a_split_and_its_only_relation_needs_no_name(
    train_kge, tmp_path, store
):
    result = train_kge(
        write(tmp_path / "one.csv", [("7", "007")], ","),
        read=TripleOptions(holdout=0),
        partitions=9,
    )
    assert (result["metrics"]["test"]["mrr"], result["best_epoch"]) == (None, 3)
    model = load_model("one", store.root)
    assert [each["id"] for each in model.query(subject=7)] == ["007", "7"]
    assert [each["id"] for each in model.query(subject=7, exclude_known=True)] == ["7"]


def history(path, until, rows=None):
    """Write the triples of the days before `until`. Each day brings 36 more of a larger ring."""
    rows = rows or [ring(120)[i] for i in np.random.default_rng(0).permutation(1440)]
    dated = [(*row, str(i // 36)) for i, row in enumerate(rows[: 36 * until])]
    return write(path, [("head", "relation", "tail", "day"), *dated])


BY_DAY = {"read": TripleOptions(time_column="day", holdout=0.3), "warm_start": True, "margin": 0.05}


def test_warm_starts_by_time_learn_what_was_held_out_and_are_judged_on_later_triples(
    train_kge, tmp_path
):
    first, second = (
        train_kge(history(tmp_path / "a.tsv", until), epochs=20, **BY_DAY) for until in (30, 40)
    )
    old, new = (Path(each["model_path"]) for each in (first, second))
    assert (second["parent"], second["outcome"]) == ("a@1", "promoted")
    assert second["time_split"]["starts"] == {"valid": "28", "test": "34"}
    assert {*named(old, "train"), *named(old, "valid")} <= {*named(new, "train")}
    assert second["promotion"]["items"] == len(named(stage(second, "align"), "promotion")) > 50


def test_a_short_warm_start_on_many_triples_learns_the_new_and_a_share_of_the_rest(
    train_kge, tmp_path, monkeypatch
):
    monkeypatch.setattr("graphmill.families.kge.history.REPLAYED_FROM", 0)
    first, second = (
        train_kge(history(tmp_path / "a.tsv", x), epochs=2, **BY_DAY | {"margin": 1})
        for x in (36, 40)
    )
    index, buckets = stage(second, "align"), stage(second, "bucket")
    every, lesson = ([*map(tuple, np.load(x / "train.npy").tolist())] for x in (index, buckets))
    learned = {*named(Path(first["model_path"]), "train")}
    new = {
        row for row, names in zip(every, named(index, "train"), strict=True) if names not in learned
    }
    assert (
        new and new < {*lesson} < {*every} and 0.05 < (len(lesson) - len(new)) / len(learned) < 0.2
    )
    longer = train_kge(tmp_path / "a.tsv", epochs=3, **BY_DAY)
    assert len(np.load(stage(longer, "bucket") / "train.npy")) == longer["dataset"]["train"]


@pytest.mark.parametrize("warm_start", [False, True])
def test_latest_triples_that_a_version_learned_at_random_do_not_judge_it(
    train_kge, tmp_path, warm_start
):
    data = history(tmp_path / "a.tsv", 40)
    learned = {*named(Path(train_kge(data)["model_path"]), "train")}
    result = train_kge(data, **BY_DAY | {"warm_start": warm_start})
    promotion = {*named(stage(result, "index"), "promotion")}
    assert 0 < result["promotion"]["items"] == len(promotion - learned) < len(promotion) / 2
    held = {x for split in ("valid", "test") for x in named(Path(result["model_path"]), split)}
    assert bool(held & learned) != warm_start


def test_a_version_that_has_only_grown_old_is_replaced(train_kge, tmp_path):
    """The entities that it first met in its held-out days make up most of the later triples."""
    old = [ring(120)[i] for i in np.random.default_rng(0).permutation(1440)]
    new = [(f"n{s}", r, f"n{o}") for s, r, o in old]
    rows = old + new
    train_kge(history(tmp_path / "a.tsv", 46, rows), epochs=20, **BY_DAY)
    result = train_kge(history(tmp_path / "a.tsv", 80, rows), epochs=20, **BY_DAY)
    assert result["promotion"]["scores"]["a@1"] < 0.2
    assert result["outcome"] == "promoted", result["verdict"]
