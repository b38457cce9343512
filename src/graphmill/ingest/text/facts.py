"""The files and facts of text, before and after a sentence encoder."""

from typing import TypedDict

EMBEDDINGS, HASHES = "embeddings.npy", "hashes.npy"


def text_file(column: int, file: int = 0) -> str:
    """Name one of a column's files. Each growth of a node table adds one."""
    return f"text-{column}-{file}.parquet" if file else f"text-{column}.parquet"


class EmbedFacts(TypedDict):
    encoder: str
    width: int
    encoded: int
    """This many texts were new to the store."""
