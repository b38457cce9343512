"""Rehearses the GNN of a database, on people and their dated events."""

from functools import partial
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from graphmill.engines.relational.plan import Memory, RelationalLearning, RelationalProblem
from graphmill.engines.relational.trained_network import TrainedNetwork
from graphmill.engines.relational.trainer import RelationalTrainer
from graphmill.graph.row_file import RowFile
from graphmill.graph.snapshot import (
    ALWAYS,
    DAY,
    RECORDS,
    RecordLayout,
    Snapshot,
    TableFacts,
    role_of,
)
from graphmill.graph.time_lists import write_lists
from graphmill.objectives.facts import Labelled
from graphmill.objectives.objective import Objective
from graphmill.rehearsal.figures import Figures, Setting, adam_figures, copy_of, made, saved
from graphmill.rehearsal.nodes import RATE, losses_of
from graphmill.runtime.arrays import Array
from graphmill.runtime.memory import MIB
from graphmill.sampling.temporal.encoders import fit_encoder
from graphmill.sampling.temporal.facts import ViewFacts, Visit
from graphmill.sampling.temporal.sampler import TemporalSampler
from graphmill.store.store import Store
from graphmill.training.loop import WEIGHTS, epochs_of
from graphmill.workers.rank import WorkerRank

END = 100 * DAY


def _table(count: int, is_timed: bool, links: dict[str, str]) -> TableFacts:
    nothing: Any = {"dates": [], "categories": [], "vectors": {}, "texts": {}}
    own = {"rows": count, "timed": is_timed, "own_time": is_timed, "links": links}
    return nothing | own | {"numbers": ["amount"]}  # type: ignore[no-any-return]


def _records(table: TableFacts, times: Array | int, amounts: Array, **links: Array) -> Array:
    layout = RecordLayout.of(table)
    words = np.zeros((table["rows"], layout.words), np.int32)
    words.view(np.int64)[:, 0], words[:, layout.row] = times, np.arange(len(words))
    words.view(np.float32)[:, layout.numbers["amount"]] = amounts
    for name, targets in links.items():
        words[:, layout.links[name]] = targets
    return words


def people_and_events(store: Store, count: int) -> tuple[Snapshot, ViewFacts]:
    """Store a database in which people with odd numbers spend more. Return it, and what an example sees."""
    random = np.random.default_rng(0)
    owners = random.integers(count, size=5 * count)
    people, events = _table(count, False, {}), _table(len(owners), True, {"person": "people"})
    times, amounts = np.sort(random.integers(END, size=len(owners))), random.normal(owners % 2)
    records = {
        "people": _records(people, ALWAYS, random.normal(size=count)),
        "events": _records(events, times, amounts, person=owners),
    }
    parts = {
        role_of("rows", name): saved(store, name, {"resolution": "clock"}, records=words)
        for name, words in records.items()
    }
    file, word = RowFile(parts["rows/events"] / RECORDS), RecordLayout.of(events).links["person"]
    lists = made(store, "lists", partial(write_lists, file, word, count, 64 * MIB, timed=True))
    parts[role_of("lists", "events", "person")] = lists
    snapshot = Snapshot({"people": people, "events": events}, parts, END)
    branch = Visit(kind="branch", table="events", link="person", rows=[4], next=[])
    view = ViewFacts(
        encoders={x: fit_encoder(snapshot, x, END, x == "people", ()) for x in snapshot.tables},
        root=Visit(kind="root", table="people", link="", rows=[], next=[branch]),
        calendar=False,
    )
    return snapshot, view


def relational(setting: Setting, dropout: float = 0.0) -> Figures:
    """torch draws other dropout masks on each device, so only a run without them can be compared."""
    store, gpu, rows = setting.store, setting.gpu, np.arange(setting.size, dtype=np.int32)
    (snapshot, view), times = people_and_events(store, len(rows)), np.full(len(rows), END)
    arrays: dict[str, Array] = {"rows": rows, "times": times}
    for name, own in {"train": rows[rows % 5 > 0], "valid": rows[::5]}.items():
        arrays |= {f"{name}_nodes": own, f"{name}_hashes": own, f"{name}_labels": own % 2}
    examples = saved(store, "examples", {"task": "classification", "classes": 2}, **arrays)
    labelled = Labelled(dict.fromkeys(("examples", "split", "labels"), examples))
    problem = RelationalProblem(snapshot, labelled, view, Objective(outputs=2), True)
    plan = RelationalLearning(16, dropout, dropout, 1, 0, RATE, 0.001, len(rows) // 10, 0)
    with store.scratch() as work, TemporaryFile(dir=work) as spill:
        memory, worker = Memory(64 * MIB, len(rows), 0), WorkerRank(gpu=gpu, scratch=work)
        trainer = RelationalTrainer(problem, plan, memory, None, worker, spill)
        before, model = copy_of(trainer.state), made(store, "model", partial(trainer.train, work))
    sample = TemporalSampler(snapshot, view, memory.mapped).sample(rows, times)
    logits = TrainedNetwork(view, model / WEIGHTS, gpu).logits(sample)
    return adam_figures(losses_of(epochs_of(model.facts)), before, copy_of(trainer.state), logits)
