"""What a reading of a table records: how many rows it used, and which pieces it covered."""

from typing import TypedDict


class RowCount(TypedDict):
    file: str
    read: int
    used: int
    left_out: dict[str, int]


class PieceFacts(TypedDict):
    name: str
    checksum: str
    parsed: int
    unparsed: dict[str, int]
    dropped: dict[str, int]


class Coverage(TypedDict):
    """What a reading of a table covered, so that a later one can go on from there."""

    form: str
    """This is a hash of the columns, and of how the file spells them."""
    bytes: int
    pieces: list[PieceFacts]
    day_first: bool | None
    remarks: dict[str, str]
