"""Checks stored files and records. With `repair`, it deletes damaged folders that a job can build again."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from graphmill.runtime.errors import DamagedRecordError
from graphmill.runtime.progress import Bar
from graphmill.store import inventory
from graphmill.store.artifacts import MANIFEST, Facts, open_artifact
from graphmill.store.checkpoint_file import CHECKPOINT, read_checkpoint
from graphmill.store.job_records import damaged_job_records
from graphmill.store.ownership import is_removable
from graphmill.store.promotion_state import check_promotion_state, state_path
from graphmill.store.registry import model_names, version_numbers
from graphmill.store.store import Store

_NOT_ONLY_OURS = (
    "It may hold files that graphmill did not make, so look inside and delete it yourself."
)


def _is_sound(folder: Path) -> bool:
    if folder.parent.name != "work":
        return open_artifact(folder, thorough=True) is not None or not folder.exists()
    # A generation without a manifest was cut short, and resuming drops it.
    sealed = all(open_artifact(each.parent, True) for each in folder.glob(f"*/{MANIFEST}"))
    checkpoint = folder / CHECKPOINT
    return sealed and (not checkpoint.exists() or read_checkpoint(checkpoint) is not None)


def _problem(path: Path, problem: str, remedy: str | None = None, removed: bool = False) -> Facts:
    return {"path": str(path), "problem": problem, "removed": removed, "remedy": remedy}


def _record_problems(store: Store) -> list[Facts]:
    found = []
    for name in model_names(store):
        try:
            current = check_promotion_state(store, name).version
            if current and current not in version_numbers(store, name):
                remedy = f"Choose one with `graphmill models promote {name}@N`."
                path = state_path(store, name)
                found.append(_problem(path, "names no version that exists", remedy))
        except DamagedRecordError as error:
            found.append(_problem(*error.args))
    return found + [_problem(*error.args) for error in damaged_job_records(store)]


def verify(store: Store, repair: bool = False) -> Facts:
    """Check the store, under its locks. A running stage is skipped, and `repair` never removes a model."""
    problems: list[Facts] = []
    versions = inventory.version_folders(store)
    made = [*inventory.artifact_folders(store), *inventory.work_folders(store)]
    with store.running(), Bar("verify", len(made) + len(versions)) as bar:
        for folder in bar.counting(made, lambda _: 1):
            # A running stage holds this lock, and its work area changes as we read.
            with suppress(Timeout), FileLock(store.folder("locks") / folder.name, timeout=0):
                if _is_sound(folder):
                    continue
                ours = is_removable(folder)
                if ours and repair:
                    store.discard(folder)
                    problems.append(_problem(folder, "is damaged", removed=True))
                else:
                    remedy = "Pass --repair to remove it." if ours else _NOT_ONLY_OURS
                    problems.append(_problem(folder, "is damaged", remedy))
        for folder in bar.counting(versions, lambda _: 1):
            if not _is_sound(folder):
                remedy = "Restore it from a backup, or delete it."
                problems.append(_problem(folder, "is damaged", remedy))
            for name in inventory.data_of(store, folder):
                if folder.exists() and not (store.root / "artifacts" / name).exists():
                    problems.append(_problem(folder, f"lacks {name}, so predict needs --data"))
    problems += _record_problems(store)
    return {
        "checked": len(made) + len(versions),
        "problems": problems,
        "foreign": list(map(str, inventory.foreign_paths(store))),
        "ok": not problems,
    }
