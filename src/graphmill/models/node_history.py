"""The nodes that a version, or any of its ancestors, was trained on: by the hashes of their ids."""

import numpy as np

from graphmill.ingest.dataset import Dataset
from graphmill.runtime.arrays import Array
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage, Store

TRAINED = "trained.npy"
_FILES = {
    "split": [(name, kind) for name in ("valid", "judging") for kind in ("nodes", "hashes")],
    "labels": [("valid", "labels"), ("judging", "labels")],
    "test": [("test", kind) for kind in ("nodes", "hashes", "labels")],
}


def write_trained(split: Artifact, parent: Artifact | None, draft: Draft) -> None:
    lists = [np.load(split / "train_hashes.npy"), *([np.load(parent / TRAINED)] if parent else [])]
    np.save(draft / TRAINED, np.unique(np.concatenate(lists)))


def unseen_by(versions: list[Artifact], hashes: Array) -> Array:
    return ~np.any([np.isin(hashes, np.load(each / TRAINED)) for each in versions], axis=0)  # type: ignore[no-any-return]


def set_aside_stage(store: Store, dataset: Dataset, parent: Artifact) -> Stage:
    """The validation and test splits, without the nodes that the parent has learned."""

    def build(record: Draft) -> None:
        kept = {
            name: unseen_by([parent], np.load(dataset[home] / f"{name}_hashes.npy"))
            for name, home in (("valid", "split"), ("judging", "split"), ("test", "test"))
        }
        record.facts |= {
            "parts": {},
            "set_aside": sum(int((~each).sum()) for each in kept.values()),
        }
        for part, files in _FILES.items() if record.facts["set_aside"] else ():
            with store.draft() as draft:
                draft.facts |= dataset[part].facts
                for name, kind in files:
                    file = f"{name}_{kind}.npy"
                    np.save(draft / file, np.load(dataset[part] / file)[kept[name]])
                    draft.facts |= {name: int(kept[name].sum())} if kind == "nodes" else {}
                for other in dataset[part].files:
                    if not (draft / other).exists():
                        draft.adopt(dataset[part], other)
                record.facts["parts"][part] = store.add(part, draft).path.name

    return Stage("set-aside", 1, [*(dataset[part] for part in _FILES), parent], None, build)
