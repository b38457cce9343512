"""A model of links with the pairs that it recommends from. `open_pairs` and `similar` add to the store."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from graphmill.engines.links.problem import LinkProblem
from graphmill.families.links.facts import LinkVersion, LinkVersionFacts
from graphmill.families.links.lists import explanation
from graphmill.families.links.names import as_column
from graphmill.families.links.scoring import PairScoring
from graphmill.graph.pair_facts import FOLDS, KINDS, SIDES, TRAINING, end_of, is_dated
from graphmill.ingest.ids.reading import normal_ids
from graphmill.ingest.pairs.source import LinkSource
from graphmill.ingest.source import ReadOptions
from graphmill.prediction.family import Live, OpenModel, TrainedModel, Workspace
from graphmill.prediction.requests import RecommendRequest
from graphmill.runtime.errors import InputError
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.registry import reference
from graphmill.tables.table_file import quoted
from graphmill.tables.writing.result_file import Columns

_Model = TrainedModel[LinkVersionFacts]


class OpenLinks(OpenModel[LinkVersionFacts]):
    def __init__(self, model: _Model, workspace: Workspace, scoring: PairScoring) -> None:
        super().__init__(model, workspace)
        self._scoring = scoring

    @property
    def artifacts(self) -> list[Artifact[Any]]:
        problem = self._scoring.problem
        return [*problem.inputs, *filter(None, [problem.catalogue]), *self._scoring.built]

    def recommend(self, request: RecommendRequest) -> Iterable[Columns]:
        def names(side: str, given: Any, flag: str) -> Any:
            if given is None:
                return None
            spelling = request.encoding, request.separator
            return self._scoring.side(side).given(given, flag, *spelling)

        users = names(SIDES[0], request.ids, "--ids")
        items = names(SIDES[1], request.candidates, "--candidates")
        return self._scoring.recommendations(users, items, request, self.workspace.spread)

    def score_pairs(self, file: Path, read: ReadOptions, skip_unknown: bool) -> Iterable[Columns]:
        from graphmill.families.links.scores import score_pairs

        return score_pairs(self._scoring, file, read, skip_unknown)

    def embeddings(self) -> Iterator[Columns]:
        return self._scoring.embeddings()

    def similar(self, name: str, top: int, kind: str | None) -> Columns:
        from graphmill.prediction.similar import (
            most_similar,
            similar_among_all,
            space_of,
            stored_embeddings,
        )

        if not self.model.id_kinds:
            if kind is not None:
                raise InputError(f"{self.model.name} has only one kind of id. Leave out --kind.")
            return similar_among_all(self, name, top)
        what = kind or "item"
        if what not in KINDS:
            raise InputError(f"--kind is {quoted(kind)}, but must be user or item.")
        side, remedy = SIDES[KINDS.index(what)], "" if kind else " For a user, pass --kind user."
        embed = partial(self._scoring.embeddings, (side,))
        space = space_of(self, stored_embeddings(self, side, embed), name, what, remedy)
        return most_similar(self, space, name, top)

    def explain(self, name: str, time: object, top: int) -> Facts:
        users, items = map(self._scoring.side, SIDES)
        names, numbers = users.look_up(normal_ids(pl.Series([name])), "--id")
        if numbers[0] < 0:
            raise InputError(f"{self.model.name} has no {users.kind} {quoted(name)}.")
        own = as_column(names, users.integers)[0].as_py()
        return {"id": own} | explanation(self._scoring.recommender(), items, int(numbers[0]), top)

    def examples(self) -> dict[str, Facts]:
        user, item = (self._scoring.side(each).text_of([0]) for each in SIDES)
        return {
            "recommend": {"ids": [user], "top": 10},
            "predict": {"pairs": [{"source": user, "target": item}]},
            "explain": {"id": user},
            "similar": {"id": item},
        }

    def live(self) -> Live:
        from graphmill.families.links.live import LivePairs

        return LivePairs(self._scoring)


def _lost_history(version: LinkVersion, problem: LinkProblem) -> list[str]:
    """Say if some pairs lack much of what a version learned. It would recommend what users have."""
    from graphmill.ingest.times.parsing import shown_time

    then, now, name = version.facts["shape"], problem.shape, reference(version)
    learned, given = sum(then["pairs"][:FOLDS]), sum(now["pairs"])
    end, learned_end = max(now["ends"]), end_of(then, TRAINING)
    if is_dated(then) and end < learned_end:
        last, needed = (
            shown_time(each // 1000 * 1000, then["steps"]) for each in (end, learned_end)
        )
        return [f"its pairs end at {last}, and {name} learned from pairs up to {needed}"]
    if 2 * given < learned:
        return [f"it has {given:,} pairs, and {name} learned from {learned:,}"]
    return []


def open_pairs(model: _Model, workspace: Workspace, source: LinkSource) -> OpenLinks:
    """Ingest a user's pairs and features into the store, and open the model on them if they suit it."""
    from graphmill.families.links.reading import PairReader
    from graphmill.ingest.text.stages import embed_here

    store, budget, facts = workspace.store, workspace.budget, model.facts
    data = PairReader(store, budget, source, embed_here(store, None)).read()
    if cause := data.problem.mismatch(facts["shape"], facts["content"]):
        raise InputError(
            f"{model.name} cannot score --data, since {cause}. Give it the same columns and "
            "tables as in training."
        )
    problem = replace(data.problem, walk_entries=facts["walk_entries"])
    opened = OpenLinks(model, workspace, PairScoring.on_pairs(workspace, model.version, problem))
    opened.faults = data.faults + _lost_history(model.version, data.problem)
    return opened
