import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from graphmill import InputError
from graphmill.store import inputs
from graphmill.store.promotion_state import promote_by_hand
from graphmill.store.registry import check_name, find_version, register
from graphmill.store.store import Stage, Store
from graphmill.store.verification import verify
from graphmill.training.generations import Generations
from graphmill.training.loop import Epoch


def write_data(draft):
    (draft / "data").write_text("abc")


def stage(settings=1, version=1, sources=(), build=write_data):
    return Stage("example", version, sources, settings, build)


def test_a_key_follows_version_settings_and_inputs(store):
    first = store.run(stage())
    assert (first.cached, store.run(stage()).cached) == (False, True)
    for other in (stage(settings=2), stage(version=2), stage(sources=[first])):
        assert not store.run(other).cached


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: (path / "data").unlink(),
        lambda path: (path / "data").write_text("ab"),
        lambda path: ((path / "data").write_text("xyz"), os.utime(path / "data", (1, 1))),
        lambda path: (path / "manifest.json").write_text("{"),
        lambda path: (path / "manifest.json").write_text("{}"),
    ],
)
def test_a_damaged_artifact_is_built_again(store, damage):
    damage(store.run(stage()).path)
    again = store.run(stage())
    assert not again.cached
    assert (again / "data").read_text() == "abc"


def test_a_copied_store_is_still_cached(store, tmp_path):
    store.run(stage())
    shutil.copytree(store.root, tmp_path / "copy", copy_function=shutil.copyfile)
    assert Store(tmp_path / "copy").run(stage()).cached


def test_a_newer_format_is_refused_and_not_overwritten(store):
    manifest = store.run(stage()) / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="newer graphmill"):
        store.run(stage())


def test_a_failed_build_leaves_nothing(store):
    with pytest.raises(ZeroDivisionError):
        store.run(stage(build=lambda draft: (draft / "data").write_text("abc") / 0))
    assert not [*store.root.glob("artifacts/*"), *store.root.glob("scratch/*")]


def test_two_runs_build_once(store):
    def build(draft):
        time.sleep(0.2)
        (draft / "data").write_text("abc")

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(store.run, [stage(build=build)] * 2))
    assert sorted(each.cached for each in results) == [False, True]


def test_abandoned_scratch_is_swept_and_scratch_in_use_is_not(store):
    with store.scratch() as in_use:
        abandoned = in_use.parent / ("a" * 32)
        (abandoned / "draft").mkdir(parents=True)
        (abandoned / "began").touch()
        with store.scratch():
            assert in_use.exists()
            assert not abandoned.exists()


def test_an_edit_that_keeps_size_and_mtime_is_noticed(store, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "SETTLED_NS", -(10**9))
    path = tmp_path / "file"
    path.write_text("one")
    before, status = store.inputs.identify(path), path.stat()
    store.inputs.remember(before)
    assert store.inputs.recall(path) == before
    time.sleep(0.02)
    path.write_text("two")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert store.inputs.identify(path).checksum != before.checksum
    with pytest.raises(InputError, match="changed while"):
        before.check_unchanged()


def test_versions_are_found_by_name_number_and_folder(store):
    one, two, again = (register(store, "m", key, lambda draft: {}) for key in "aba")
    assert [each.facts["version"] for each in (one, two, again)] == [1, 2, 1]
    promote_by_hand(store, one, False)
    assert find_version(store, "m") == one
    assert find_version(store, "m@2") == find_version(store, str(two.path)) == two
    for model, message in (("m@3", "versions are 1, 2"), ("n", "It holds m")):
        with pytest.raises(InputError, match=message):
            find_version(store, model)


@pytest.mark.parametrize("name", ["", "../up", "a/b", "a@1", ".hidden"])
def test_a_name_cannot_leave_the_registry(name):
    with pytest.raises(InputError, match="--name"):
        check_name(name)


def test_a_kill_after_any_deletion_of_training_leaves_a_store_that_verifies(
    store, tmp_path, monkeypatch
):
    unlink, killed = os.unlink, []

    def unlink_and_copy(*given, **named):
        unlink(*given, **named)
        killed.append(Store(shutil.copytree(store.root, tmp_path / f"killed-{len(killed)}")))

    def train(draft):
        generations, epochs = Generations(store.work_area(training)), []
        for number in (1, 2):
            generation = generations.begin(number)
            for name in "abcdefgh":
                (generation / f"{name}.npy").write_text(name)
            epochs.append(Epoch(0.0, number, None, 0.0))
            generations.save(epochs)

    training = stage(build=train)
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", unlink_and_copy)
        store.run(training)
    assert len(killed) >= 18
    for each in killed:
        assert verify(each)["problems"] == []


def test_a_work_area_that_a_kill_left_goes_when_its_stage_is_found(store):
    store.run(stage())
    (store.work_area(stage()) / "checkpoint.safetensors").write_text("abc")
    assert store.run(stage()).cached
    assert not any((store.root / "work").iterdir())
