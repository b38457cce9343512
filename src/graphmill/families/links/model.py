"""A stored model of links: what it offers, and its metric. Opening other data with it adds to the store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from graphmill.engines.links.facts import MAIN_METRIC
from graphmill.families.links.facts import LinkVersion, LinkVersionFacts
from graphmill.graph.pair_facts import KINDS, is_dated
from graphmill.ingest.database.questions.wording import span_in_words
from graphmill.ingest.database.source import spelling_in
from graphmill.ingest.pairs.source import NONE, LinkOptions, LinkSource, locate_pairs
from graphmill.ingest.source import ReadOptions
from graphmill.objectives.facts import ChanceFacts
from graphmill.prediction.answers import Truth
from graphmill.prediction.family import SCORE_PAIRS, TrainedModel, Workspace
from graphmill.runtime.progress import note
from graphmill.store.registry import follow, reference
from graphmill.store.store import Store
from graphmill.tables.fetching.local import as_local
from graphmill.tables.in_memory import PAIRS

if TYPE_CHECKING:
    from graphmill.families.links.open_model import OpenLinks

_COMPANIONS = {role: role for role in ("nodes", "users", "items", "schema")} | {"x": "features"}
"""Each file that may lie beside the pairs has an option that names it."""


def _locate_as_trained(version: LinkVersion, data: str | Path, read: ReadOptions) -> LinkSource:
    """Locate pairs. A table of users or items that does not lie beside them is found where it was."""
    spelling = spelling_in(read, f"{reference(version)} reads pairs")
    options = LinkOptions(**version.facts["given"]["read"] | spelling)
    shape = version.facts["shape"]
    options = replace(options, valid_from=None, test_from=None)  # other pairs may not reach them
    if shape["shared"] and not shape["timed"]:  # other pairs might suggest another direction
        options = replace(options, directed=shape["directed"])
    if not (shape["timed"] or options.entity):  # other pairs might show a time or an order
        options = replace(options, time_column=NONE)
    found, lacking = locate_pairs(data, options).files, dict[str, Any]()
    for role, file in version.facts["data"].items():
        if role in _COMPANIONS and role not in found and Path(file["path"]).exists():
            lacking[_COMPANIONS[role]] = Path(file["path"])
            note(f"--data has no {_COMPANIONS[role]}, so {file['path']} is read, as in training.")
    return locate_pairs(data, replace(options, **lacking))


def with_ancestors(store: Store, version: LinkVersion) -> list[LinkVersion]:
    """Return a model of links, and those of its ancestors that learned pairs which it held out."""
    link = version.facts["parent"] if version.facts["set_aside"] else None
    parent = follow(store, link) if link else None
    return [version, *(with_ancestors(store, parent) if parent and LinkModel.owns(parent) else [])]


class LinkModel(TrainedModel[LinkVersionFacts]):
    purpose, learns_from = "recommends items and predicts links", "pairs"
    why_unscored = "no validation pair could be ranked"
    scores_newer_data = is_monitored = True
    offers: ClassVar = {
        "recommend": (),
        SCORE_PAIRS: ("pairs", "skip_unknown"),
        "explain": (),
        "export": (),
        "similar": ("kind",),
    }

    def open(self, workspace: Workspace, night: LinkVersion) -> "OpenLinks":
        from graphmill.families.links.open_model import OpenLinks
        from graphmill.families.links.scoring import PairScoring

        scoring = PairScoring.on_night(workspace, self.version, night)
        return OpenLinks(self, workspace, scoring)

    @contextmanager
    def locate(
        self, store: Store, data: Any, read: ReadOptions, labelled: bool = False
    ) -> Iterator[LinkSource | None]:
        with as_local(store, data, PAIRS) as files:
            yield _locate_as_trained(self.version, files, read) if files else None

    def open_files(self, workspace: Workspace, source: LinkSource) -> "OpenLinks":
        from graphmill.families.links.open_model import open_pairs

        return open_pairs(self, workspace, source)

    def truth(self, workspace: Workspace, source: LinkSource) -> tuple[Truth, list[str]]:
        from graphmill.families.links.reading import PairReader
        from graphmill.families.links.realized import PairTruth
        from graphmill.ingest.text.stages import embed_here

        store = workspace.store
        data = PairReader(store, workspace.budget, source, embed_here(store, None)).read()
        return PairTruth(data.problem), data.faults

    @property
    def question(self) -> str:
        shape, horizon = self.facts["shape"], self.facts["given"]["read"].get("horizon")
        new = "new " if self.facts["ranking"]["exclude_known"] else ""
        when = (
            f" in the next {span_in_words(horizon)}"
            if horizon
            else " next"
            if shape["timed"]
            else ""
        )
        if shape["shared"]:
            return f"For each node, which {new}nodes will it link to{when}?"
        return f"For each user, which {new}items will they choose{when}?"

    @property
    def id_kinds(self) -> Sequence[str] | None:
        return None if self.facts["shape"]["shared"] else KINDS

    @property
    def metric(self) -> str:
        return MAIN_METRIC

    @property
    def chance(self) -> ChanceFacts | None:
        if "chance" in self.facts:
            return self.facts["chance"]
        score, by_chance = self.facts["metrics"]["valid"][MAIN_METRIC], self.facts["ndcg_by_chance"]
        if score is None or not by_chance:
            return None
        users = self.facts["evaluated"]["valid"]["users"]
        return {"items": users, "score": score, "expected": by_chance[0], "spread": by_chance[1]}

    @property
    def data_end(self) -> int | None:
        return max(self.facts["shape"]["ends"]) if is_dated(self.facts["shape"]) else None
