"""Opens a user's table of names: triples, queries or candidates. As text it may lack a header."""

import re
from pathlib import Path

from graphmill.tables.file_kinds import JSON, is_parquet, kind_of
from graphmill.tables.json_file import JsonFile
from graphmill.tables.parquet_file import ParquetFile
from graphmill.tables.table_file import TableFile
from graphmill.tables.text_file import TextFile
from graphmill.tables.text_layout import choose_delimiter, is_parsed_as_csv

USERS = {"user", "customer", "client", "member", "buyer", "shopper", "visitor", "reader", "student"}
ITEMS = {"item", "product", "movie", "book", "song", "track", "article", "game", "video", "course"}
USUAL_NAMES = {
    "subject": {"subject", "head", "source", "src", "from", "s", "h", "user", "customer", "lhs"},
    "relation": {"relation", "predicate", "rel", "property", "type", "relationship", "p", "r"},
    "object": {
        *("object", "tail", "target", "dst", "to", "o", "t"),
        *("item", "product", "movie", "rhs"),
    },
    "entity": {"entity", "id", "name", "candidate"},
}
_LESS_USUAL = {"subject": USERS, "object": ITEMS}


def without_type(column: str) -> str:
    """Return the name in lower case. A header may give a type too, as in `user_id:token`."""
    return re.sub(r"(?<=.):[a-z]\w*(\[\])?$", "", column.strip().lower())


def word_of(column: str) -> str:
    """Return the name in lower case, without an ending such as `_id`."""
    return re.sub(r"(?<=.)[ _-]?(id|name|entity|type)$", "", without_type(column))


def role_of(column: str) -> str | None:
    """Return what a column of this name usually holds. A word like `book` counts only as `book_id`."""
    word = word_of(column)
    tiers = [USUAL_NAMES, _LESS_USUAL] if without_type(column).endswith("id") else [USUAL_NAMES]
    return next((role for tier in tiers for role, names in tier.items() if word in names), None)


class NameText(TextFile):
    """A text file of names. Between tabs a quote is part of one, unless line 1 quotes every cell."""

    def __init__(
        self, path: Path, encoding: str | None, spaced: bool, separator: str | None
    ) -> None:
        """If it may be `spaced`, a file that no other delimiter cuts is cut at whitespace."""
        self._spaced = spaced and kind_of(path) not in (".csv", ".tsv")
        super().__init__(path, encoding, lambda cells: False, twins=True, separator=separator)
        self.use_header(False)

    def _dialect(self, lines: list[str]) -> tuple[str, bool]:
        delimiter = choose_delimiter(lines, kind_of(self.path))
        if self._spaced and not is_parsed_as_csv(delimiter):
            return delimiter, False
        line = next((each for each in lines if delimiter in each), "")
        listing = kind_of(self.path) != ".csv" and not re.search("[,;].*[,;]", line)
        untabbed = self._spaced and "\t" not in line
        if (delimiter not in ",;" or listing) and not untabbed:
            cells = line.strip().split("\t")
            return "\t", all(re.fullmatch('".*"', cell.strip()) for cell in cells)
        return delimiter, delimiter != "|"


def open_names(
    path: Path, encoding: str | None = None, spaced: bool = False, separator: str | None = None
) -> TableFile:
    if is_parquet(path):
        return ParquetFile(path, twins=True)
    if kind_of(path) in JSON:
        return JsonFile(path, encoding)
    return NameText(path, encoding, spaced, separator)
