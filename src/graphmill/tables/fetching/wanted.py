"""What a job needs of a SQL database. This loads no driver."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Wanted:
    """Says which of a database's tables to copy. All names are in lower case."""

    skipped: frozenset[str] = frozenset()
    named: frozenset[str] = frozenset()
    """These have a section in the schema, or are named by a flag."""
    entity: str | None = None
    label_columns: frozenset[str] = frozenset()
    only_named: bool = False
    """Whether nothing else is needed, as when a trained model scores the database."""
