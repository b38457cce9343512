"""Removes from a store what no running job and no kept model needs, for `graphmill store gc`."""

import time
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from graphmill.runtime.errors import DamagedRecordError
from graphmill.runtime.memory import parse_size
from graphmill.runtime.settings import at_least, check_settings, setting
from graphmill.store import inventory
from graphmill.store.artifacts import MANIFEST, Facts, read_manifest
from graphmill.store.job_records import damaged_job_records
from graphmill.store.mirror_clean_up import clean_mirror
from graphmill.store.ownership import STAGE_NAME, entries, is_lock_file, is_removable
from graphmill.store.promotion_state import check_promotion_state
from graphmill.store.registry import model_names, version_numbers
from graphmill.store.retention import CHECKPOINT_DAYS, versions_to_keep
from graphmill.store.store import Store


@dataclass(frozen=True, kw_only=True)
class CleanUp:
    """What to remove, beyond the artifacts that no model and no job's last run uses."""

    keep: int | None = setting(
        None,
        "Remove each model's versions but the newest N, and those that are still in use. Default: keep all.",
        at_least(1),
    )
    max_size: str | None = setting(
        None,
        "Also remove checkpoints and cached stages, oldest first, down to a size such as 50GiB.",
    )

    def __post_init__(self) -> None:
        check_settings(self)
        if self.max_size is not None:
            parse_size(self.max_size, "--max-size")


def _kept_versions(store: Store, keep: int | None) -> set[Path]:
    numbers = {name: version_numbers(store, name) for name in model_names(store)}
    states = {name: asdict(check_promotion_state(store, name)) for name in numbers}

    def folder_of(version: str) -> Path:
        return store.root.joinpath("models", *version.split("@"))

    names = versions_to_keep(numbers, states, lambda x: inventory.facts_in(folder_of(x)), keep)
    for folder in sorted(kept := set(map(folder_of, names))):
        if not read_manifest(folder) and folder.exists():
            raise DamagedRecordError(
                folder / MANIFEST,
                "is damaged or missing, so it is unknown which artifacts that version needs",
                f"Restore it from a backup, or delete {folder}.",
            )
    return kept


def check_records(store: Store, policy: CleanUp) -> None:
    """Raise `DamagedRecordError` if a record that clean-up depends on is damaged."""
    _kept_versions(store, policy.keep)
    if damaged := damaged_job_records(store):
        raise damaged[0]


def _last_used(folder: Path) -> int:
    with suppress(FileNotFoundError):
        return folder.stat().st_mtime_ns
    return time.time_ns()


class _Sweep:
    def __init__(self, store: Store, trash: Path, dry_run: bool) -> None:
        self._store, self._trash, self._dry_run = store, trash, dry_run
        self._since, self.held = min(store.beginnings()), store.held()
        self.sizes, self.removed = inventory.DiskUsage.of_store(store), list[Facts]()

    def remove(self, folder: Path) -> bool:
        """Remove a folder, unless a running job has opened it or is building it, or it is not ours."""
        with suppress(Timeout, FileNotFoundError), ExitStack() as locks:
            if folder.parent.name in ("work", "artifacts"):
                locks.enter_context(FileLock(self._store.folder("locks") / folder.name, timeout=0))
            locks.enter_context(self._store.lock("use"))
            is_idle = _last_used(folder) < self._since and folder not in self.held
            if is_idle and is_removable(folder):
                if not self._dry_run:
                    folder.rename(self._trash / str(len(self.removed)))
                self.removed.append({"path": str(folder), "bytes": self.sizes.remove(folder)})
                return True
        return False

    def remove_idle_locks(self) -> None:
        """Remove the stages' locks if no other job runs. None can begin while the scratch lock is held."""
        with self._store.lock("scratch"):
            if not self._dry_run and len(self._store.beginnings()) == 1:
                for lock in filter(is_lock_file, entries(self._store.root / "locks", STAGE_NAME)):
                    lock.unlink()


def clean(store: Store, policy: CleanUp, dry_run: bool = False) -> Facts:
    """Delete the versions, artifacts, work areas and copies that `policy` lets go, unless a `dry_run`."""
    cap = None if policy.max_size is None else parse_size(policy.max_size, "--max-size")
    check_records(store, policy)
    with store.scratch() as trash:
        sweep, versions = _Sweep(store, trash, dry_run), inventory.version_folders(store)
        kept = _kept_versions(store, policy.keep)
        versions = [each for each in versions if each in kept or not sweep.remove(each)]
        needed, cached = inventory.users(store, versions)
        stale = time.time_ns() - CHECKPOINT_DAYS * 86_400 * 10**9
        spare = [each for each in inventory.artifact_folders(store) if each.name not in needed]
        wanted = {each for each in spare if each.name in cached}
        temporary = [*inventory.work_folders(store), *inventory.copy_folders(store)]
        wanted |= {each for each in temporary if _last_used(each) > stale}
        for folder in sorted({*spare, *temporary} - wanted):
            sweep.remove(folder)
        for folder in sorted(wanted, key=_last_used):
            if cap is not None and sweep.sizes.total > cap:
                sweep.remove(folder)
        sweep.remove_idle_locks()
        mirror = store.mirror
        remote = {"remote": clean_mirror(mirror.bucket, policy.keep, dry_run)} if mirror else {}
    return remote | {
        "removed": sweep.removed,
        "freed_bytes": sum(each["bytes"] for each in sweep.removed),
        "bytes": sweep.sizes.total,
        "over_max_size": cap is not None and sweep.sizes.total > cap,
        "foreign": list(map(str, inventory.foreign_paths(store))),
        "dry_run": dry_run,
    }


def retire(store: Store, names: Collection[str]) -> int:
    """Delete those of some artifacts that no version and no job's last run uses. Return the bytes freed."""
    try:
        check_records(store, CleanUp())
    except DamagedRecordError:  # It is then unknown what is in use.
        return 0
    with store.scratch() as trash:
        sweep = _Sweep(store, trash, dry_run=False)
        needed, cached = inventory.users(store, inventory.version_folders(store))
        for folder in inventory.artifact_folders(store):
            if folder.name in names and folder.name not in needed and folder.name not in cached:
                sweep.remove(folder)
    return sum(each["bytes"] for each in sweep.removed)
