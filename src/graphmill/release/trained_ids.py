"""Records the nodes that a version or its ancestors trained on, and takes them out of held-out splits."""

import numpy as np

from graphmill.objectives.facts import Labelled
from graphmill.objectives.label_files import load_labels, save_labels
from graphmill.release.facts import SetAsideFacts
from graphmill.runtime.arrays import Array
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage, Store

TRAINED = "trained.npy"
_SPLITS = {"split": ("valid", "promotion"), "labels": ("valid", "promotion"), "test": ("test",)}
"""The splits in each part of a dataset that a parent's training nodes are taken out of."""


def write_trained(split: Artifact, parent: Artifact | None, draft: Draft) -> None:
    lists = [np.load(split / "train_hashes.npy"), *([np.load(parent / TRAINED)] if parent else [])]
    np.save(draft / TRAINED, np.unique(np.concatenate(lists)))


def unseen_by(versions: list[Artifact], hashes: Array) -> Array:
    return ~np.any([np.isin(hashes, np.load(each / TRAINED)) for each in versions], axis=0)  # type: ignore[no-any-return]


def _write_kept(dataset: Labelled, part: str, split: str, kept: Array, draft: Draft) -> None:
    """Write what one part of a dataset holds of a split, for the `kept` nodes alone."""
    if part != "labels":
        for file in (f"{split}_nodes.npy", f"{split}_hashes.npy"):
            np.save(draft / file, np.load(dataset.parts[part] / file)[kept])
    if part != "split":
        labels = load_labels(dataset.parts[part], split, dataset.labels.facts["classes"])
        save_labels(draft, split, labels[kept])


def set_aside_stage(store: Store, dataset: Labelled, parent: Artifact) -> Stage[SetAsideFacts]:
    """Return a stage that stores copies of the held-out splits without the nodes that the parent learned."""

    def build(_: Draft) -> SetAsideFacts:
        kept = {
            name: unseen_by([parent], np.load(dataset.parts[home] / f"{name}_hashes.npy"))
            for name, home in (("valid", "split"), ("promotion", "split"), ("test", "test"))
        }
        parts, count = dict[str, str](), sum(int((~each).sum()) for each in kept.values())
        for part, names in _SPLITS.items() if count else ():
            with store.draft() as draft:
                for name in names:
                    _write_kept(dataset, part, name, kept[name], draft)
                for other in dataset.parts[part].files:
                    if not (draft / other).exists():
                        draft.adopt(dataset.parts[part], other)
                sizes = {name: int(kept[name].sum()) for name in names if part != "labels"}
                parts[part] = store.add(part, draft, dataset.parts[part].facts | sizes).path.name
        return {"parts": parts, "set_aside": count}

    return Stage("set-aside", 2, [*(dataset.parts[part] for part in _SPLITS), parent], None, build)
