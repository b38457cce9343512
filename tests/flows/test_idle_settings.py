"""A setting that is said to have no effect has none, and a job says so."""

from pathlib import Path

import pytest
from graphs import planted
from triples import ring, write

from graphmill.runtime.engines import engine_named
from graphmill.runtime.progress import collecting_notes

CASES = [
    ("sage", {"fanouts": (3, 2)}, {"fanouts": (3, 9)}, "last number of --fanouts"),
    ("sage", {"layers": 1}, {"hidden": 5, "dropout": 0.1, "fanouts": (2,)}, "--dropout"),
    ("sage", {}, {"reuse_neighbors": False}, "--no-reuse-neighbors"),
    ("sage", {}, {"alpha": 0.5}, "--alpha"),
    ("sage", {"neighbor_means": False}, {"head_start": 4}, "--head-start"),
    ("transformer", {"hidden": 8}, {"switch_freq": 2}, "--switch-freq"),
    ("kge", {"width": 8}, {"resident_partitions": 3}, "--resident-partitions"),
    ("kge", {"width": 8, "model": "distmult"}, {"learn_gates": True}, "--learn-gates"),
]


def weights(result):
    folder = Path(result["model_path"])
    return [
        each.read_bytes() for each in [*folder.glob("*.safetensors"), *folder.glob("entities.npy")]
    ]


def idle(notes):
    return [text for text in notes if "has no effect" in text]


@pytest.mark.parametrize("name, base, change, said", CASES)
def test_a_setting_without_effect_is_named_once(run_flow, tmp_path, name, base, change, said):
    engine = engine_named(name)
    data = (
        write(tmp_path / "a.tsv", ring())
        if name == "kge"
        else planted().write_arrays(tmp_path / "data")
    )
    first = run_flow(engine.flow_name, engine.config, data, epochs=2, **base)
    with collecting_notes() as told:
        second = run_flow(engine.flow_name, engine.config, data, epochs=2, **base | change)
    assert idle(told) == idle(second["notes"]) and sum(said in text for text in idle(told)) == 1
    assert weights(first) == weights(second) != []
    assert bool(idle(first["notes"])) == ("fanouts" in base)


def test_the_last_fanout_counts_once_the_last_hop_is_sampled(train, tmp_path):
    data = planted().write_arrays(tmp_path / "data")
    runs = [train(data, fanouts=(3, last), neighbor_means=False) for last in (2, 9)]
    assert weights(runs[0]) != weights(runs[1]) and not idle(runs[1]["notes"])
