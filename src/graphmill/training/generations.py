"""Checkpoints tables that are too large to copy: each epoch writes a folder, sealed by its manifest."""

import shutil
from dataclasses import asdict
from pathlib import Path

from graphmill.runtime.progress import note
from graphmill.store.artifacts import MANIFEST, Artifact, Draft, open_artifact
from graphmill.store.ownership import VERSION_NUMBER, entries
from graphmill.store.version_facts import EpochFacts
from graphmill.training.loop import Epoch, best_epoch, epochs_of


class Generations:
    """Keeps the latest and the best epoch's folders in `work`. `save` and `restore` delete all others."""

    def __init__(self, work: Path) -> None:
        self._work, self.draft = work, Draft(work)

    def folder(self, epochs: int) -> Path:
        """Return the folder of the tables after this many epochs."""
        return self._work / str(epochs)

    def begin(self, epochs: int) -> Draft:
        """Make the folder of an epoch, in place of any that lost workers left unfinished."""
        self.draft = Draft(self.folder(epochs))
        shutil.rmtree(self.draft.path, ignore_errors=True)
        self.draft.path.mkdir()
        return self.draft

    def best(self, epochs: list[Epoch]) -> Artifact | None:
        return open_artifact(self.folder(best_epoch(epochs) + 1))

    def _delete_others(self, epochs: list[Epoch]) -> None:
        kept = {self.folder(len(epochs)), self.folder(best_epoch(epochs) + 1)} if epochs else set()
        for folder in set(entries(self._work, VERSION_NUMBER)) - kept:
            # Without its manifest, what a kill leaves of the folder counts as cut short.
            (folder / MANIFEST).unlink(missing_ok=True)
            shutil.rmtree(folder)

    def restore(self) -> list[Epoch]:
        """Return the latest sealed folder's epochs. If it or the best is damaged, delete every epoch's."""
        folders = entries(self._work, VERSION_NUMBER)
        sealed = [int(folder.name) for folder in folders if (folder / MANIFEST).exists()]
        latest = open_artifact(self.folder(max(sealed))) if sealed else None
        epochs = epochs_of(latest.facts) if latest else []
        if sealed and not (epochs and self.best(epochs)):
            note(f"The checkpoint in {self._work} is damaged, so training starts again.")
            epochs = []
        self._delete_others(epochs)
        return epochs

    def save(self, epochs: list[Epoch]) -> None:
        facts: EpochFacts = {"epochs": list(map(asdict, epochs))}
        self.draft.seal("generation", str(len(epochs)), [], facts)
        self._delete_others(epochs)
