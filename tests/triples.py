"""Small knowledge graphs, and a plain Clifford algebra to check scores against."""

from itertools import combinations

import numpy as np
import torch


def ring(entities=60, relations=3):
    """Relation r leads from each group of four to all of the group r + 1 further on."""
    groups = entities // 4
    return [
        (f"e{h}", f"r{r}", f"e{(h // 4 + r + 1) % groups * 4 + k}")
        for h in range(groups * 4)
        for r in range(relations)
        for k in range(4)
    ]


def write(path, rows, delimiter="\t"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(delimiter.join(row) + "\n" for row in rows))
    return path


def named(artifact, split):
    """Return a split of an index or of a version as triples of names."""
    import polars as pl  # The checks of a GPU import this module, on machines that lack polars.

    entities, relations = (
        pl.read_parquet(artifact / f"{name}.parquet")["id"] for name in ("entities", "relations")
    )
    return [
        (entities[s], relations[r], entities[o])
        for s, r, o in np.load(artifact / f"{split}.npy").tolist()
    ]


def _blade_product(left, right, p):
    """Two products of generators multiplied, by swapping neighbors until they are in order."""
    word, sign = [*left, *right], 1
    for end in range(len(word), 0, -1):
        for i in range(end - 1):
            if word[i] > word[i + 1]:
                word[i], word[i + 1], sign = word[i + 1], word[i], -sign
    for each in set(left) & set(right):
        sign *= 1 if each < p else -1
    return tuple(sorted(set(left) ^ set(right))), sign


def clifford_score(head, relation, tail, gates, p):
    """The full product of head and relation, against a tail whose bivector parts are all 1."""
    n = len(gates)
    factors = torch.cat([torch.ones(1, dtype=gates.dtype), gates])[:, None]
    h, r, t = (each.unflatten(-1, (n + 1, -1)) for each in (head, relation, tail))
    blades = [(), *((i,) for i in range(n))]
    weight = {blade: t[..., i, :] for i, blade in enumerate(blades)}
    weight |= dict.fromkeys(combinations(range(n), 2), 1)
    total = 0
    for i, left in enumerate(blades):
        for j, right in enumerate(blades):
            blade, sign = _blade_product(left, right, p)
            total = (
                total + sign * (h * factors)[..., i, :] * (r * factors)[..., j, :] * weight[blade]
            )
    return total.sum(-1)


def all_scores(folder, p, sources, relations):
    """(queries, entities) from a model's files, in float64."""
    entities, rows, gates = (
        torch.from_numpy(np.load(folder / f"{name}.npy")).double()
        for name in ("entities", "relations", "gates")
    )
    return clifford_score(
        entities[sources, None], rows[relations, None], entities[None], gates[0], p
    )
