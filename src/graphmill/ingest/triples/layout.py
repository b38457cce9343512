"""The files of the `index` and `entities` artifacts."""

from graphmill.runtime.memory import MIB

VERSION = 4
ENTITIES, RELATIONS = "entities.parquet", "relations.parquet"
PARTS = ("train", "valid", "test", "stopping", "promotion")
UNDATED = "undated"
"""An index that was split by time may have these triples too. They are known, and in no split."""
LEARNED = {"valid-learned": 1, "test-learned": 2}
"""These parts have the triples that left a given split, since training has them too."""
TIMES = "{}-times.npy"
"""An index with `--time-column` has each split's times, for a later one that goes on from it."""
INHERITED = "inherited.npy"
"""The hashes of the triples that only a version's ancestors were trained on."""
LESSON = "lesson.npy"
"""An index that is aligned with a parent may have here the triples that a short warm start learns."""
NAMES = "entity-names.parquet"
"""Each entity's name from the user's table, or null, in the order of `ENTITIES`."""
KINDS, KIND_NUMBERS = "kinds.parquet", "entity-kinds.npy"
"""The kinds in the user's table, and each entity's row among them, or -1."""
ENTITY_TABLE_FILES = NAMES, KINDS, KIND_NUMBERS
BUFFER_BYTES = 224 * MIB
"""This memory holds the batches of names being read, and the triples being sorted."""
