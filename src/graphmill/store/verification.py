"""Reading every stored byte against its checksum."""

import shutil
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from graphmill.runtime.progress import Bar
from graphmill.store import inventory
from graphmill.store.artifacts import MANIFEST, Facts, open_artifact
from graphmill.store.checkpoint_file import CHECKPOINT, read_checkpoint
from graphmill.store.registry import model_names, version_numbers
from graphmill.store.standing import read_standing, standing_path
from graphmill.store.store import Store


def _is_sound(folder: Path) -> bool:
    if folder.parent.name != "work":
        return open_artifact(folder, thorough=True) is not None or not folder.exists()
    # A generation without a manifest was cut short, and resuming drops it.
    sealed = all(open_artifact(each.parent, True) for each in folder.glob(f"*/{MANIFEST}"))
    return sealed and not (
        (folder / CHECKPOINT).exists() and not read_checkpoint(folder / CHECKPOINT)
    )


def verify(store: Store, repair: bool = False) -> Facts:
    """`repair` removes the damaged folders that a job can build again. It never touches a model."""
    problems: list[Facts] = []
    versions = inventory.version_folders(store)
    made = [*inventory.artifact_folders(store), *inventory.work_folders(store)]

    def report(path: Path, problem: str, removed: bool = False) -> None:
        problems.append({"path": str(path), "problem": problem, "removed": removed})

    with store.running(), Bar("verify", len(made) + len(versions)) as bar:
        for folder in bar.counting(made, lambda _: 1):
            # A running stage holds this lock, and its work area changes as we read.
            with suppress(Timeout), FileLock(store.folder("locks") / folder.name, timeout=0):
                if not _is_sound(folder):
                    if repair:
                        shutil.rmtree(folder)
                    report(folder, "is damaged", repair)
        for folder in bar.counting(versions, lambda _: 1):
            if not _is_sound(folder):
                report(folder, "is damaged")
            for name in inventory.facts_in(folder).get("graph", {}).values():
                if folder.exists() and not (store.root / "artifacts" / name).exists():
                    report(folder, f"lacks {name}, so predict needs --data")
    for name in model_names(store):
        path = standing_path(store, name)
        if path.exists() and read_standing(store, name).version not in version_numbers(store, name):
            report(path, "names no version that exists; use `graphmill models promote`")
    return {"checked": len(made) + len(versions), "problems": problems, "ok": not problems}
