"""Makes the ranker's examples: a fold's pairs, among the candidates of a model that has not seen them."""

from dataclasses import replace
from functools import partial

import numpy as np

from graphmill.engines.links.feature_rows import FeatureRows
from graphmill.engines.links.held_out import USERS_AT_ONCE, HeldOut, among, keys_of, unknown_keys
from graphmill.engines.links.kernels.candidates import COMMON, WALKS
from graphmill.engines.links.pair_features import Candidates, PairFeatures, UserBatch
from graphmill.engines.links.plan import POPULARITY_POWER, CandidateSettings
from graphmill.engines.links.ranker import Examples
from graphmill.graph.pair_facts import TRAINING, is_dated
from graphmill.graph.snapshot import NEVER
from graphmill.runtime.arrays import NodeIds, Offsets, Rows, offsets_of

MOST_USERS, MOST_PAIRS, MOST_OTHERS = 30_000, 200_000, 600_000
"""All folds together give about this many users, pairs that occurred, and candidates that did not."""
RANDOM_ITEMS, RANDOM_TARGETS = 16, 4


def prior_of(rows: FeatureRows, plan: CandidateSettings) -> Rows:
    """Return the weights of the score that is used where there are too few examples to learn one."""
    prior = np.zeros(rows.width, np.float32)
    prior[rows.cosine] = 0.5 / plan.temperature
    if plan.sequence:
        prior[[rows.cosine, rows.sequence]] = 0.25 / plan.temperature
    prior[rows.target], prior[WALKS] = POPULARITY_POWER * np.log(2), 0.2
    if rows.common == COMMON:
        prior[COMMON] = 0.2
    prior[rows.pair] = 0 if plan.exclude_known else 0.5
    prior[0] = -5
    return prior


def _catalogue(pair_features: PairFeatures) -> NodeIds:
    """Return the items that training knows of, even those with no pair in the folds that are visible."""
    known = pair_features.pairs.listed_from("targets") != NEVER
    for _, lists in pair_features.pairs.blocks(TRAINING):
        known[lists.targets] = True
    return np.flatnonzero(known).astype(np.int32)


def _of_users(
    pair_features: PairFeatures,
    catalogue: NodeIds,
    kept_share: float,
    random: np.random.Generator,
    users: UserBatch,
    wanted: Offsets,
) -> Examples:
    """Sample examples from some users' candidates and from random items, weighted by inverse chance."""
    seed, count = int(random.integers(2**62)), len(users.numbers)

    def thinned(found: Candidates) -> tuple[Offsets, Examples]:
        owners = np.repeat(np.arange(found.users.start, found.users.stop), np.diff(found.offsets))
        keys = keys_of(owners, found.items)
        occurred = among(keys, wanted)
        draws = np.random.default_rng([seed, found.users.start]).random(len(keys))
        kept = np.flatnonzero(occurred | (draws < kept_share))
        weights = np.where(occurred[kept], 1, 1 / kept_share).astype(np.float32)
        return keys, Examples(found.features[:, kept].T, occurred[kept], weights)

    listed, parts = zip(*pair_features.shortlisted(users, 20, thinned), strict=True)
    items = random.choice(catalogue, count * RANDOM_ITEMS)
    drawn = keys_of(np.arange(count).repeat(RANDOM_ITEMS), items)
    drawn = unknown_keys(pair_features, users, drawn[~among(drawn, wanted)])
    keys = np.sort(np.concatenate([wanted, drawn]))
    keys = keys[~among(keys, np.sort(np.concatenate(listed)))]
    if pair_features.form.shared:
        keys = keys[users.numbers[keys >> 32] != keys.astype(np.int32)]
    given = offsets_of(np.bincount(keys >> 32, minlength=count)), keys.astype(np.int32)
    occurred = among(keys, wanted)
    weights = np.where(occurred, 1, len(catalogue) / RANDOM_ITEMS).astype(np.float32)
    unlisted = Examples(pair_features.features(users, given).T, occurred, weights)
    return Examples.joined([*parts, unlisted])


def _of_events(
    pair_features: PairFeatures,
    held: HeldOut,
    catalogue: NodeIds,
    most: int,
    random: np.random.Generator,
) -> Examples:
    """Compare each pair, at its own time, with random targets that together weigh as much as it does."""
    sources, targets, times = held.sample(most, one_way=False)
    others = random.choice(catalogue, (len(targets), RANDOM_TARGETS))
    every = np.column_stack([targets, others]).ravel()
    pairs = sources.repeat(1 + RANDOM_TARGETS), every, times.repeat(1 + RANDOM_TARGETS)
    features = np.concatenate([each.T for each in pair_features.of_pairs(*pairs, TRAINING)])
    occurred = np.arange(len(every)) % (1 + RANDOM_TARGETS) == 0
    weights = np.where(occurred, 1, 1 / RANDOM_TARGETS).astype(np.float32)
    return Examples(features, occurred, weights)


def fold_examples(
    pair_features: PairFeatures, fold: int, folds: int, seed: int
) -> dict[str, Examples]:
    """Return one fold's examples for `lists` and, with times, `events`. All `folds` share the limits."""
    pairs, random = pair_features.pairs, np.random.default_rng([seed, fold])
    share = min(1, MOST_PAIRS / folds / pair_features.shape["pairs"][fold])
    active = pairs.lengths(1 << fold) > 0
    held = HeldOut.of(pairs, fold, max(1, min(MOST_USERS // folds, round(share * active.sum()))))
    catalogue = _catalogue(pair_features)
    # Users who did nothing in the fold show how likely a user is to do anything.
    exists = (pairs.lengths(pair_features.mask) > 0) | (pairs.listed_from("sources") != NEVER)
    idle = np.flatnonzero(exists & ~active)
    taken = idle[: min(round(held.share * len(idle)), len(held.users) // 2 + 1)].astype(np.int32)
    plan = pair_features.plan
    candidates = (
        (2 + plan.transitions + plan.rhythm) * plan.shortlist * (1 + len(held.users) + len(taken))
    )
    kept_share = min(1, MOST_OTHERS / folds / candidates)
    of_users = partial(_of_users, pair_features, catalogue, kept_share, random)
    parts = [of_users(users, wanted) for users, wanted in held.batches(pair_features)]
    for some in pair_features.batches(taken, USERS_AT_ONCE):
        part = of_users(pair_features.users(taken[some]), np.empty(0, np.int64))
        scale = np.float32(held.share * len(idle) / len(taken))
        parts.append(replace(part, weights=part.weights * scale))
    found = {"lists": Examples.joined(parts)}
    if is_dated(pair_features.shape):
        most = MOST_PAIRS // 8 // folds
        found["events"] = _of_events(pair_features, held, catalogue, most, random)
    return found
