"""What the ranker learns from: a fold's pairs, among the candidates of a model that has not seen them."""

import numpy as np

from graphmill.engines.links.held_out import HeldOut, among, keys_of
from graphmill.engines.links.kernels.candidates import COMMON, WALKS
from graphmill.engines.links.pair_features import Described, FeatureRows, PairFeatures, Users
from graphmill.engines.links.plan import POPULARITY_POWER, Ranking
from graphmill.engines.links.ranker import Examples
from graphmill.graph.pair_facts import TRAINING
from graphmill.graph.snapshot import NEVER
from graphmill.runtime.arrays import NodeIds, Offsets, Rows, offsets_of

MOST_USERS, MOST_PAIRS, MOST_OTHERS = 30_000, 100_000, 600_000
"""All folds together give about this many users, pairs that occurred, and candidates that did not."""
RANDOM_ITEMS, RANDOM_TARGETS = 16, 4


def prior_of(rows: FeatureRows, plan: Ranking) -> Rows:
    """Return the weights of the score that is used where there are too few examples to learn one."""
    prior = np.zeros(rows.width, np.float32)
    prior[rows.cosine] = 0.5 / plan.temperature
    prior[rows.target], prior[WALKS] = POPULARITY_POWER * np.log(2), 0.2
    prior[rows.common] += 0.2 * (rows.common == COMMON)
    prior[rows.pair] = 0.5 * (not plan.exclude_known)
    prior[0] = -5
    return prior


def _catalogue(pair_features: PairFeatures) -> NodeIds:
    """Return the items that training knows of, whether or not the pair_features's parts have them yet."""
    known = pair_features.pairs.listed_from("targets") != NEVER
    for _, lists in pair_features.pairs.blocks(TRAINING):
        known[lists.targets] = True
    return np.flatnonzero(known).astype(np.int32)


def _of_users(
    pair_features: PairFeatures,
    users: Users,
    wanted: Offsets,
    catalogue: NodeIds,
    kept_share: float,
    random: np.random.Generator,
) -> Examples:
    """Each pair of a user and an item has a known chance of being an example, and weighs its inverse."""
    seed, count = int(random.integers(2**62)), len(users.numbers)

    def thinned(found: Described) -> tuple[Offsets, Examples]:
        owners = np.repeat(np.arange(found.users.start, found.users.stop), np.diff(found.offsets))
        occurred = among(keys := keys_of(owners, found.items), wanted)
        draws = np.random.default_rng([seed, found.users.start]).random(len(keys))
        kept = np.flatnonzero(occurred | (draws < kept_share))
        weights = np.where(occurred[kept], 1, 1 / kept_share).astype(np.float32)
        return keys, Examples(found.features[:, kept].T, occurred[kept], weights)

    listed, parts = zip(*pair_features.shortlisted(users, 20, thinned), strict=True)
    drawn = keys_of(
        np.arange(count).repeat(RANDOM_ITEMS), random.choice(catalogue, count * RANDOM_ITEMS)
    )
    drawn = drawn[~among(drawn, wanted)]
    if pair_features.plan.exclude_known:
        offsets, items = pair_features.known(users)
        drawn = drawn[~among(drawn, keys_of(np.arange(count).repeat(np.diff(offsets)), items))]
    keys = np.sort(np.concatenate([wanted, drawn]))
    keys = keys[~among(keys, np.sort(np.concatenate(listed)))]
    if pair_features.form.shared:
        keys = keys[users.numbers[keys >> 32] != keys.astype(np.int32)]
    given, occurred = (
        (offsets_of(np.bincount(keys >> 32, minlength=count)), keys.astype(np.int32)),
        among(keys, wanted),
    )
    weights = np.where(occurred, 1, len(catalogue) / RANDOM_ITEMS).astype(np.float32)
    return Examples.joined(
        [*parts, Examples(pair_features.features(users, given).T, occurred, weights)]
    )


def _of_events(
    pair_features: PairFeatures,
    held: HeldOut,
    catalogue: NodeIds,
    most: int,
    random: np.random.Generator,
) -> Examples:
    """Compare each pair, at its own time, with random targets. They weigh as much as it does together."""
    sources, targets, times = held.sample(most, False)
    others = random.choice(catalogue, (len(targets), RANDOM_TARGETS))
    every = np.column_stack([targets, others]).ravel()
    pairs = sources.repeat(1 + RANDOM_TARGETS), every, times.repeat(1 + RANDOM_TARGETS)
    features = np.concatenate([each.T for each in pair_features.of_pairs(*pairs, TRAINING)])
    occurred = np.arange(len(every)) % (1 + RANDOM_TARGETS) == 0
    return Examples(
        features, occurred, np.where(occurred, 1, 1 / RANDOM_TARGETS).astype(np.float32)
    )


def fold_examples(
    pair_features: PairFeatures, fold: int, folds: int, seed: int
) -> dict[str, Examples]:
    """Return the examples for `lists` and, with times, for `events`. `folds` share the allowance."""
    pairs, random = pair_features.pairs, np.random.default_rng([seed, fold])
    share = min(1, MOST_PAIRS / folds / pair_features.shape["pairs"][fold])
    active = pairs.lengths(1 << fold) > 0
    held = HeldOut.of(pairs, fold, max(1, min(MOST_USERS // folds, round(share * active.sum()))))
    catalogue = _catalogue(pair_features)
    # Users who did nothing in the fold show how likely a user is to do anything.
    idle = np.flatnonzero(
        ((pairs.lengths(pair_features.mask) > 0) | (pairs.listed_from("sources") != NEVER))
        & ~active
    )
    taken = idle[: min(round(held.share * len(idle)), len(held.users) // 2 + 1)].astype(np.int32)
    kept = min(
        1,
        MOST_OTHERS
        / folds
        / (2 * pair_features.plan.shortlist * (1 + len(held.users) + len(taken))),
    )
    parts = [
        _of_users(pair_features, *each, catalogue, kept, random)
        for each in held.batches(pair_features)
    ]
    for some in pair_features.batches(taken, 1 << 13):
        own = _of_users(
            pair_features,
            pair_features.users(taken[some]),
            np.empty(0, np.int64),
            catalogue,
            kept,
            random,
        )
        parts.append(
            Examples(
                own.features,
                own.occurred,
                own.weights * np.float32(held.share * len(idle) / len(taken)),
            )
        )
    found = {"lists": Examples.joined(parts)}
    if pair_features.form.timed:
        found["events"] = _of_events(
            pair_features, held, catalogue, MOST_PAIRS // 2 // folds, random
        )
    return found
