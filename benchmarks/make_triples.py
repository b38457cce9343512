"""Generate a knowledge graph with structure that can be learned, as train, valid and test files.

Entities come in families of 40: a ring of four groups of ten. Relation r leads r places round the ring,
to any member of that group, the first members most often. Ids are shuffled.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet

GROUP, RING, RELATIONS, HELD, STEP = 10, 4, 32, 2000, 1 << 20
ENTITY, RELATION = "http://example.org/resource/Entity_number_{}", "http://example.org/ontology/r{}"


def draw(rng: np.random.Generator, ids: np.ndarray, count: int) -> np.ndarray:
    heads, relations = rng.integers(len(ids), size=count), rng.integers(RELATIONS, size=count)
    groups = heads // GROUP // RING * RING + (heads // GROUP + relations) % RING
    tails = groups * GROUP + (GROUP * rng.random(count) ** 1.5).astype(int)
    return np.column_stack([ids[heads], relations, ids[tails]]).astype(np.int32)


def _packed(triples: np.ndarray) -> np.ndarray:
    return triples.astype(np.int64) @ [1 << 36, 1 << 28, 1]


def _as_urls(triples: np.ndarray) -> pyarrow.Table:
    forms = {"subject": ENTITY, "relation": RELATION, "object": ENTITY}
    frame = pl.DataFrame(triples, list(forms), orient="row")
    return frame.select(
        pl.format(form, name).alias(name) for name, form in forms.items()
    ).to_arrow()


def make_triples(folder: Path, entities: int, triples: int, urls: bool) -> None:
    """As Parquet with URLs for names, or as .npy. The test file is written last."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    ids = rng.permutation(entities // (GROUP * RING) * GROUP * RING).astype(np.int32)
    held = draw(rng, ids, 2 * HELD)
    drawn = (draw(rng, ids, min(STEP, triples - at)) for at in range(0, triples, STEP))
    train = (rows[~pl.Series(_packed(rows)).is_in(_packed(held)).to_numpy()] for rows in drawn)
    for name, chunks in {"train": train, "valid": [held[:HELD]], "test": [held[HELD:]]}.items():
        if not urls:
            np.save(folder / f"{name}.npy", np.concatenate(list(chunks)))
            continue
        schema = _as_urls(held).schema
        with pyarrow.parquet.ParquetWriter(
            folder / f"{name}.parquet", schema, use_dictionary=["relation"]
        ) as writer:
            for rows in chunks:
                writer.write_table(_as_urls(rows))


def make_growing_triples(folder: Path, entities: int) -> None:
    """Eight triples an entity, as Parquet with text ids. 1% more, among new entities, is set aside."""
    (folder / "train.parquet").mkdir(parents=True)
    make_triples(folder / "whole", entities, 8 * entities, True)
    for file in (folder / "whole").iterdir():
        file.rename(
            folder / file.name / "part-0.parquet" if file.stem == "train" else folder / file.name
        )
    (folder / "whole").rmdir()
    rng, count = np.random.default_rng(1), entities // 100 // (GROUP * RING) * GROUP * RING
    growth = _as_urls(draw(rng, entities + rng.permutation(count), 8 * count))
    (waiting := folder.with_name(f"{folder.name}-growth")).mkdir()
    pyarrow.parquet.write_table(growth, waiting / "train.parquet")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--entities", type=int, default=2_000_000)
    parser.add_argument("--triples", type=int, default=16_000_000)
    parser.add_argument("--urls", action="store_true")
    make_triples(**vars(parser.parse_args()))
