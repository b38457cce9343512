"""Samples recommended lists for the ledger, and scores them by the pairs that came after."""

from collections.abc import Callable

import numpy as np

from graphmill.assessment.intervals import MetricsOf
from graphmill.blending.facts import MODEL
from graphmill.engines.links.facts import MAIN_TOP
from graphmill.engines.links.held_out import USERS_AT_ONCE, among, hits_of, keys_of
from graphmill.engines.links.problem import LinkProblem
from graphmill.engines.links.recommender import Recommender, best_lists, probabilities
from graphmill.engines.links.rules import ranker_of, variants_of
from graphmill.families.links.facts import LinkVersion
from graphmill.graph.pair_facts import EVERYTHING, TEST, VALID, PairShape, end_of, is_dated
from graphmill.graph.pair_lists import PairLists, find_hashes
from graphmill.ingest.database.source import milliseconds_in
from graphmill.ingest.times.parsing import shown_time
from graphmill.objectives.metrics import mean_of
from graphmill.objectives.ranking import list_metrics
from graphmill.prediction.answers import SCORES, AnswerSample, Outcome, Truth
from graphmill.prediction.label_answers import NEARLY_ALL, has_grown
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.store.keys import key_of
from graphmill.store.ledger import Entry

MOST_USERS, MOST_KNOWN = 5000, 250_000
"""Without times, a sample also keeps its users' pairs, and has no more users than hold so many."""
LISTS = "lists/"


def _question(shape: PairShape) -> str:
    return key_of("links", shape["shared"], shape["timed"], shape.get("ordered", False))


def _window(version: LinkVersion) -> int:
    """Return how far a list looks ahead: `--horizon`, or as far as the version's held-out pairs did."""
    ends = version.facts["shape"]["ends"]
    held_out = ends[TEST] - ends[VALID], ends[VALID] - ends[VALID - 1]
    spans = milliseconds_in(version.facts["given"]["read"].get("horizon")), *held_out
    return next((each for each in spans if each > 0), version.facts["shape"]["span"] // 20 + 1)


def sampled(
    version: LinkVersion, model: Recommender, users: NodeIds, top: int, for_all: bool
) -> AnswerSample | None:
    """Make the lists of some users again, beside each rule's. Users are numbered by a hash of their ids."""
    features, top = model.pair_features, min(top, MAIN_TOP)
    pairs, shape, users = features.pairs, features.shape, np.unique(users[users >= 0])[:MOST_USERS]
    rules = {name: ranker_of(features, each[0]) for name, each in variants_of(features).items()}
    if features.plan.exclude_known:
        del rules["repeats"]
    parts, held, scorers = [], 0, [model.rankers["lists"], *rules.values()]
    for some in features.batches(users, USERS_AT_ONCE // 8):
        batch = features.users(users[some])
        items, logits = best_lists(features, batch, top, [*scorers])
        known = batch.lists.counting() if not shape["timed"] else batch.lists.none()
        keys = keys_of(some.start + known.owners, known.targets)
        parts.append((items.swapaxes(0, 1), logits[0], batch.nows, batch.lists.lengths, keys))
        if (held := held + len(keys)) > MOST_KNOWN:
            break
    if not parts:
        return None
    items, logits, nows, lengths, keys = map(np.concatenate, zip(*parts, strict=True))
    named, places = np.unique(np.append(items, keys.astype(np.int32)), return_inverse=True)
    places = places.astype(np.int32)
    lists = places[: items.size].reshape(items.shape)
    arrays = {LISTS + name: lists[:, at] for at, name in enumerate([MODEL, *rules])}
    arrays |= {
        "users": pairs.hashes("sources")[users[: len(items)]],
        "items": np.where(named < 0, 0, pairs.hashes("targets")[named]),
        "scores": probabilities(logits),
        "starts": nows,
        "known": np.stack([(keys >> 32).astype(np.int32), places[items.size :]]),
    }
    counts = features.statistics.activity[items[:, 0, 0], 0]
    values = {"the length of a user's history": lengths, "the first item's pairs": counts}
    now, tops = end_of(shape, features.mask), [each for each in (10, MAIN_TOP) if each <= top]
    return AnswerSample(
        _question(shape),
        f"ndcg@{max(tops or [top])}",
        {
            "tops": tops or [top],
            "exclude_known": features.plan.exclude_known,
            "window": _window(version) if is_dated(shape) else None,
        },
        arrays,
        values | {SCORES: arrays["scores"][:, 0]},
        version.facts["evaluated"]["test"]["users"] if for_all else None,
        (now, shown_time(now // 1000 * 1000, shape["steps"])) if is_dated(shape) else None,
    )


class PairTruth(Truth):
    """A list is scored by its user's pairs in the window, in the next step, or else by all the new ones."""

    def __init__(self, problem: LinkProblem) -> None:
        self.question, self._pairs = (
            _question(problem.shape),
            PairLists(problem.pairs, problem.shape),
        )

    def _wanted(self, entry: Entry, kept: dict[str, Array], items: NodeIds) -> Array:
        """Return the sorted keys of each user's later items. `items` has today's numbers of the entry's."""
        pairs, window, found = self._pairs, entry["scoring"]["window"], [np.empty(0, np.int64)]
        users = find_hashes(pairs.hashes("sources"), kept["users"])
        before = np.sort(keys_of(kept["known"][0], items[kept["known"][1]]))
        for start, stop in pairs.blocks_of(users):
            lists = pairs.take(users[start:stop], EVERYTHING).counting()
            keys, starts = (
                keys_of(start + lists.owners, lists.targets),
                kept["starts"][start + lists.owners],
            )
            if not pairs.shape["timed"]:
                found.append(keys[~among(keys, before)])
                continue
            later = keys[(starts <= lists.times) & (lists.times < starts + (window or 1))]
            if entry["scoring"]["exclude_known"]:
                later = later[~among(later, np.sort(keys[lists.times < starts]))]
            found.append(later)
        return np.unique(np.concatenate(found))

    def outcome(
        self, entry: Entry, arrays: Callable[[], dict[str, Array] | None]
    ) -> Outcome | None:
        window, end = entry["scoring"]["window"], max(self._pairs.shape["ends"])
        if (window and end < entry["moment"] + window) or not (kept := arrays()):
            return None
        items = find_hashes(self._pairs.hashes("targets"), kept["items"])
        keys = self._wanted(entry, kept, items)
        wanted = np.bincount(keys >> 32, minlength=len(kept["users"]))
        active = wanted > 0
        is_final = bool(window) or bool(active.mean() >= NEARLY_ALL)
        if not active.any() or not (is_final or has_grown(entry, int(active.sum()))):
            return None
        lists = {x.removeprefix(LISTS): items[y] for x, y in kept.items() if x.startswith(LISTS)}
        hits = {name: hits_of(each, keys) for name, each in lists.items()}

        def scorer(own: Array) -> MetricsOf:
            by_user = {
                f"{name}@{top}": values
                for top in entry["scoring"]["tops"]
                for name, values in list_metrics(own[active], wanted[active], top).items()
            }
            return lambda some: {name: mean_of(each[some]) for name, each in by_user.items()}

        scorers = {name: scorer(each) for name, each in hits.items()}
        calibrated = kept["scores"].ravel(), hits[MODEL].ravel()
        return Outcome(int(active.sum()), scorers, *calibrated, None, is_final)
