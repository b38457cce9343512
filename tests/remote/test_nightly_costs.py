"""A night copies only new rows, the bucket is cleaned, and another worker goes on from a checkpoint."""

import threading
import time
from functools import partial

import polars as pl
import pytest
from exports import Library
from graphs import planted
from histories import GrowingGraph
from servers import Proxy
from triples import ring, write

import graphmill
from graphmill import load_model
from graphmill.runtime.bucket import Bucket
from graphmill.runtime.progress import calling_back
from graphmill.store import leases, mirrored_work
from graphmill.store.clean_up import CleanUp, clean
from graphmill.store.store import Store
from graphmill.tables.fetching import sql_tables
from graphmill.tables.fetching.local import local

ADD = "INSERT INTO events SELECT i, md5(i::text), 'new', now(), '{{1,2}}' FROM generate_series({}, {}) i"
CHANGES = {
    "UPDATE events SET note = 'edited' WHERE id = 7": False,
    "DELETE FROM events WHERE id = 9": False,
    "VACUUM FREEZE events": True,
    "DELETE FROM events WHERE id = 11; VACUUM events; " + ADD.format(11, 11): False,
    "ALTER TYPE state RENAME VALUE 'new' TO 'fresh'; ALTER TYPE state ADD VALUE 'new'": False,
    "ALTER TABLE events RENAME note TO remark": False,
    "VACUUM FULL events": False,
}
"""Each has whether the earlier copy still holds after it."""


def test_a_grown_table_is_continued_and_any_other_change_is_found(
    postgres, store, tmp_path, monkeypatch
):
    monkeypatch.setattr(sql_tables, "PART_ROWS", 2000)
    proxy = Proxy(postgres.port, lambda _: False)
    address = postgres.address.replace(str(postgres.port), str(proxy.port))
    postgres.run(
        "CREATE TYPE state AS ENUM ('new')",
        "CREATE TABLE events (id int, note text, state state, time timestamptz, place float8[])",
        ADD.format(1, 9000),
    )

    def copied(home):
        before = proxy.passed
        rows = pl.read_parquet(local(home, address) / "events.parquet")
        return rows, proxy.passed - before

    whole = copied(store)[1]
    for night, (change, holds) in enumerate({"": True, "SELECT 1": True, **CHANGES}.items()):
        added = (
            [ADD.format(night * 10_000, night * 10_000 + 400)]
            if change.startswith("SELECT")
            else []
        )
        postgres.run(*filter(None, change.split("; ")), *added)
        rows, sent = copied(store)
        assert rows.equals(copied(Store(tmp_path / f"fresh-{night}"))[0]), change
        assert sent < whole / 3 or not holds, change


@pytest.fixture
def remote(bucket):
    return Bucket(f"{bucket.address}/store")


def test_clean_up_frees_the_bucket_and_what_is_kept_still_answers(train, remote, tmp_path):
    graph, given = GrowingGraph(tmp_path / "data", "csv"), {"remote": remote.address, "name": "m"}
    for _ in range(3):
        graph.grow()
        last = train(graph.folder, store=tmp_path / "a", margin=1, **given)
    remote.write("files/notes.txt", b"mine")
    cleaner, policy = Store.named(tmp_path / "b", remote.address), CleanUp(keep=1)
    with leases.writing(remote):
        assert clean(cleaner, policy)["remote"]["busy"]
    planned = clean(cleaner, policy, dry_run=True)["remote"]
    assert clean(cleaner, policy)["remote"] == planned and planned["freed_bytes"]
    gone = [name for name in planned["removed"] if name.startswith("models/")]
    assert gone and remote.find("files/notes.txt")
    assert (
        len(load_model("m", tmp_path / "c", remote=remote.address).predict())
        == last["dataset"]["nodes"]
    )
    for worker in "ad":  # One still has the removed versions, and one has nothing.
        again = train(graph.folder, store=tmp_path / worker, margin=1, **given)
        assert all(each["cached"] for each in again["stages"]) and not any(map(remote.find, gone))


def test_a_writer_waits_for_a_clean_up_but_not_for_a_dead_one(remote, monkeypatch):
    order = []

    def writer():
        with leases.writing(remote):
            order.append("wrote")

    with leases.cleaning(remote) as is_alone:
        (thread := threading.Thread(target=writer)).start()
        time.sleep(0.3)
        order.append(is_alone() and "cleaned")
    thread.join(30)
    remote.write(f"leases/cleaning-{'0' * 32}", b"")
    monkeypatch.setattr(leases, "LAPSE_SECONDS", 0)
    writer()
    assert order == ["cleaned", "wrote", "wrote"]


@pytest.mark.parametrize("engine", ["sage", "kge"])
def test_another_worker_goes_on_from_a_mirrored_checkpoint(
    engine, train, train_kge, remote, tmp_path, monkeypatch
):
    for name in ("EVERY_SECONDS", "WORK_PER_UPLOAD"):
        monkeypatch.setattr(mirrored_work, name, 0)
    monkeypatch.setattr("graphmill.training.checkpoint.CHECKPOINT_SECONDS", 0)
    data = (
        planted().write_tables(tmp_path / "g")
        if engine == "sage"
        else write(tmp_path / "r.tsv", ring())
    )
    run = partial(train if engine == "sage" else train_kge, data, epochs=5, patience=0)

    def fail(figures):
        if figures["epoch"] == 3:
            raise MemoryError

    with calling_back(fail), pytest.raises(MemoryError):
        run(store=tmp_path / "a", remote=remote.address)
    resumed, unbroken = run(store=tmp_path / "b", remote=remote.address), run(store=tmp_path / "c")
    assert resumed["resumed_after"] == [2] and resumed["metrics"] == unbroken["metrics"]
    assert resumed["seconds"] >= sum(each["seconds"] for each in resumed["stages"])
    assert not remote.listing("work")


def test_a_fresh_worker_scores_the_predictions_of_another(train_trees, remote, tmp_path):
    library, given = (
        Library(readers=300),
        {"remote": remote.address, "predictions": tmp_path / "out.csv"},
    )
    for day in (400, 432):
        result = train_trees(
            library.export(tmp_path / "data", day), store=tmp_path / f"{day}", **given
        )
    limits = graphmill.Resources(store=tmp_path / "reader", remote=remote.address)
    assert graphmill.monitor("data", resources=limits)["realized"] == result["realized"] != []
