"""Records in `jobs/` what each job's last run used. Clean-up keeps that, so the next run finds it cached."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from graphmill.runtime.errors import DamagedRecordError
from graphmill.runtime.memory import MIB
from graphmill.store import ownership
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.durable import read_json, write_bytes, write_json
from graphmill.store.keys import key_of
from graphmill.store.store import Store

SMALL_TRAINING = 256 * MIB
"""A trained model up to this size stays cached for as long as its version is kept, whatever the data."""


def _path(store: Store, job: str) -> Path:
    return store.root / "jobs" / f"{key_of(job)}.json"


def has_run(store: Store, job: str) -> bool:
    return _path(store, job).exists()


def pull_last_run(store: Store, job: str) -> None:
    """Overwrite the local record of the job's last run with the mirror's, if there is one."""
    mirror, path = store.mirror, _path(store, job)
    if mirror and (found := mirror.bucket.read(mirror.name_of(path))):
        write_bytes(store.folder("jobs") / path.name, found[0])


def _are_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _is_sound(record: Any) -> bool:
    return (
        isinstance(record, dict)
        and isinstance(record.get("job"), str)
        and all(_are_names(record.get(name)) for name in ("used", "results"))
        and isinstance(record.get("versions", {}), dict)
        and all(map(_are_names, record.get("versions", {}).values()))
    )


def with_last_run(store: Store, job: str) -> Store:
    """Return the store with `last_run` set to the artifacts that the job's last run used."""
    record = read_json(_path(store, job))
    return replace(store, last_run=tuple(record["used"])) if _is_sound(record) else store


def _is_small_training(folder: Path) -> bool:
    sizes = (each.stat().st_size for each in ownership.entries(folder))
    return folder.name.startswith(("train-", "evaluate-")) and sum(sizes) <= SMALL_TRAINING


def _earlier_versions(store: Store, record: Any, data: str) -> dict[str, list[str]]:
    """Return what is worth keeping of the stages behind each of a job's versions.

    Going back to a version's settings is common, and finds every stage. Going back to its data is
    rare, and finds only the training, since the rest would multiply the store's size.
    """
    if not _is_sound(record):
        return {}
    same, home = record.get("data") == data, store.root / "artifacts"
    return {
        version: [name for name in names if same or _is_small_training(home / name)]
        for version, names in record.get("versions", {}).items()
        if store.root.joinpath("models", *version.split("@")).exists()
    }


def record_run(store: Store, job: str, used: list[Artifact[Any]], version: str | None) -> None:
    """Write a run's record, here and to any mirror. Its result is `version`, or else its last artifact."""
    names = {each.path.name for each in used if each.path.parent.name == "artifacts"}
    names |= {name for each in used for name in each.facts.get("parts", {}).values()}
    path, data = _path(store, job), key_of(used[0].facts["files"])
    before = read_json(path)
    versions = _earlier_versions(store, before, data) | {version: sorted(names)} if version else {}
    record = {
        "job": job,
        "used": sorted(names),
        "results": [] if version else [used[-1].path.name],
        "data": data,
        "versions": versions,
    }
    if before != record:
        write_json(path, record)
    if mirror := store.mirror:
        mirror.bucket.write(mirror.name_of(path), path.read_bytes())


def job_records(store: Store) -> dict[Path, Facts | None]:
    """Return the record of each job's last run by its path, with None for a damaged one."""
    paths = ownership.entries(store.root / "jobs", ownership.RECORD_NAME)
    records = {path: read_json(path) for path in paths}
    return {path: record if _is_sound(record) else None for path, record in records.items()}


def damaged_job_records(store: Store) -> list[DamagedRecordError]:
    problem = "is damaged, so it is unknown which artifacts one job's last run needs"
    remedy = "Delete it. Clean-up may then remove those artifacts, until that job runs again."
    damaged = [path for path, record in job_records(store).items() if record is None]
    return [DamagedRecordError(path, problem, remedy) for path in damaged]
