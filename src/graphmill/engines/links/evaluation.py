"""Scoring a model, and the simple rules that it should beat, on held-out pairs."""

from dataclasses import dataclass

import numpy as np

from graphmill.engines.links.describer import Describer
from graphmill.engines.links.facts import JUDGED_TOP, Metrics, SplitScores
from graphmill.engines.links.held_out import HeldOut, among, are_pairs, keys_of
from graphmill.engines.links.recommender import Recommender, Scorer, best_lists, pair_scores
from graphmill.graph.pair_facts import EVERYTHING
from graphmill.objectives.metrics import mean_of
from graphmill.objectives.ranking import list_metrics, ndcg_by_chance, pair_metrics
from graphmill.runtime.arrays import Array, NodeIds

TIE = 1e-4


def baselines(describer: Describer, ties: float) -> dict[str, Scorer]:
    """Return the simple rules. Popularity, times `ties`, settles what another rule leaves equal."""
    rows = describer.rows

    def rule(row: int) -> Scorer:
        return lambda features, count: (
            features[row, :count] + np.float32(ties) * features[rows.popularity, :count]
        )

    return {
        "popularity": rule(rows.popularity),
        "repeats": rule(rows.pair),
        "common_neighbors": rule(rows.common),
    }


@dataclass(frozen=True)
class Lists:
    """The lists that some scorers gave the users who have something to find."""

    items: NodeIds
    hits: Array
    """Both have the shape (scorers, users, places)."""
    wanted: Array
    wanted_new: Array
    """This counts each user's wanted items that had no pair before."""
    history: Array


def ranked_lists(describer: Describer, scorers: list[Scorer], held: HeldOut, top: int) -> Lists:
    is_new = describer.scene.unused
    parts = [(np.empty((len(scorers), 0, top), np.int32), np.empty((len(scorers), 0, top), bool))]
    counts = [np.empty((3, 0), np.int64)]
    for users, keys in held.batches(describer):
        items, count = best_lists(describer, users, top, scorers)[0], len(users.numbers)
        hits = among(keys_of(np.arange(count)[:, None], items).ravel(), keys).reshape(items.shape)
        wanted, new = (
            np.bincount(x >> 32, minlength=count)
            for x in (keys, keys[is_new[keys.astype(np.int32)]])
        )
        parts.append((items[:, wanted > 0], hits[:, wanted > 0]))
        counts.append(np.stack([wanted, new, users.lists.lengths])[:, wanted > 0])
    items, hits = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
    return Lists(items, hits, *np.concatenate(counts, axis=1))


def mean_ndcg(lists: Lists) -> float | None:
    return mean_of(list_metrics(lists.hits[0], lists.wanted, JUDGED_TOP)["ndcg"])


def _of_lists(describer: Describer, lists: Lists, scorer: int, tops: tuple[int, ...]) -> Metrics:
    items, hits = lists.items[scorer, :, :JUDGED_TOP], lists.hits[scorer]
    each = {
        f"{name}@{top}": x
        for top in tops
        for name, x in list_metrics(hits, lists.wanted, top).items()
    }
    new_hits = (hits[:, :JUDGED_TOP] & describer.scene.unused[items]).sum(axis=1)
    has_new, at = lists.wanted_new > 0, f"@{JUDGED_TOP}"
    shown = np.count_nonzero(np.bincount(items[items >= 0]))
    return {name: mean_of(values) for name, values in each.items()} | {
        "coverage" + at: float(shown / max(1, describer.scene.eligible.sum()))
        if len(items)
        else None,
        "new_users_recall" + at: mean_of(each["recall" + at][lists.history == 0]),
        "new_users_ndcg" + at: mean_of(each["ndcg" + at][lists.history == 0]),
        "new_items_recall" + at: mean_of(new_hits[has_new] / lists.wanted_new[has_new]),
    }


def _random_pairs(
    describer: Describer, real: tuple[NodeIds, NodeIds, Array], random: np.random.Generator
) -> tuple[NodeIds, NodeIds, Array]:
    """Give each real pair a random target, or if pairs have neither direction nor time, two random ends.

    Without times, a pair that is anywhere in the data is drawn again, a few times, and else left out.
    """
    shape, (sources, targets, times) = describer.shape, (each.copy() for each in real)
    again = np.arange(len(sources))
    for _ in range(8):
        targets[again] = random.integers(shape["targets"], size=len(again))
        if shape["shared"] and not (shape["directed"] or shape["timed"]):
            sources[again] = random.integers(shape["sources"], size=len(again))
        ends = sources[again], targets[again]
        is_real = (
            ends[1] == real[1][again]
            if shape["timed"]
            else are_pairs(describer.pairs, EVERYTHING, *ends)
        )
        again = again[is_real | ((ends[0] == ends[1]) & shape["shared"])]
    return (
        np.delete(sources, again),
        np.delete(targets, again),
        np.delete(times, again) if len(times) else times,
    )


def _of_pairs(model: Recommender, held: HeldOut, part: int, most: int) -> tuple[list[Metrics], int]:
    describer, shape = model.describer, model.describer.shape
    real = held.sample(most, shape["shared"] and not shape["directed"])
    others = _random_pairs(describer, real, np.random.default_rng(part))
    sources, targets, times = map(np.concatenate, zip(real, others, strict=True))
    scorers: list[Scorer] = [
        model.rankers["events" if shape["timed"] else "lists"],
        *baselines(describer, 0).values(),
    ]
    pairs, count = (sources, targets, times if shape["timed"] else None), len(real[0])
    scores = pair_scores(describer, scorers, pairs, (2 << part) - 1 if shape["timed"] else None)
    return [pair_metrics(each[:count], each[count:]) for each in scores], count


def evaluate(
    model: Recommender, held: HeldOut, part: int, tops: tuple[int, ...], most: int
) -> SplitScores:
    describer = model.describer
    rules = baselines(describer, TIE)
    lists = ranked_lists(describer, [model.rankers["lists"], *rules.values()], held, max(tops))
    if describer.plan.exclude_known:  # there is then nothing to repeat
        (
            lists.items[1 + list(rules).index("repeats")],
            lists.hits[1 + list(rules).index("repeats")],
        ) = -1, False
    of_pairs, pairs = _of_pairs(model, held, part, most)
    own, *theirs = (_of_lists(describer, lists, i, tops) | each for i, each in enumerate(of_pairs))
    choices = describer.scene.eligible.sum() - lists.history * describer.plan.exclude_known
    return {
        "metrics": own,
        "baselines": dict(zip(rules, theirs, strict=True)),
        "counts": {
            "users": len(lists.wanted),
            "pairs": pairs,
            "new_users": int((lists.history == 0).sum()),
            "pairs_with_new_items": int(lists.wanted_new.sum()),
        },
        "chance": ndcg_by_chance(lists.wanted, choices, JUDGED_TOP) if len(lists.wanted) else None,
    }
