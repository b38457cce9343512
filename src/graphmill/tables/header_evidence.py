"""Tells a header from a row, by how its cells compare with those below them."""

import re
from collections import Counter
from itertools import pairwise

MOST_COLUMNS, MOST_ROWS = 40, 200
MOSTLY = 0.9
NUMBER, CODE, WORD, EMPTY = "number or date", "letters and digits", "no digits", "empty"
_NO_VALUE = r"(?i)|#?n/?a|nan|null|none|<na>|\\n|[?.-]"
_YEAR = r"(19|20)\d\d([-/]\d\d)?"


def _form(cell: str) -> str:
    if re.fullmatch(_NO_VALUE, cell):
        return EMPTY
    if not re.search(r"\d", cell):
        return WORD
    return CODE if re.search(r"[^\W\d_]", re.sub(r"(?<=\d)[eETZ]", "", cell)) else NUMBER


def _usual_form(cells: list[str]) -> str | None:
    forms = Counter(form for form in map(_form, cells) if form != EMPTY)
    return next((form for form, n in forms.items() if n >= MOSTLY * forms.total()), None)


def _columns(rows: list[list[str]]) -> list[list[str]]:
    cells = ([each.strip() for each in row[:MOST_COLUMNS]] for row in rows[:MOST_ROWS])
    return [list(column) for column in zip(*cells, strict=True)]


def _vote(cell: str, below: list[str]) -> int:
    """Return 1 if a cell looks like the name of its column, -1 if it looks like a value, or else 0."""
    form, usual = _form(cell), _usual_form(below)
    if form == EMPTY:
        return 0
    if cell in below:
        return -1
    if form == usual == NUMBER:
        is_lone_year = re.fullmatch(_YEAR, cell) and not re.fullmatch(_YEAR, below[0])
        return 0 if is_lone_year else -1
    if form == usual == CODE:
        patterns = {re.sub(r"\d+", "0", each) for each in below}
        is_alike = re.sub(r"\d+", "0", cell) in patterns or {len(cell)} == set(map(len, below))
        return -1 if is_alike else 0
    return int(usual == NUMBER or (usual, form) == (CODE, WORD))


def _are_numbered(line: list[str]) -> bool:
    """Return whether a line's integers count upwards, as the names that pandas gives to columns do."""
    numbers = [int(cell) for cell in line if re.fullmatch(r"[0-9]{1,9}", cell)]
    counts_up = all(second == first + 1 for first, second in pairwise(numbers))
    return counts_up and (len(numbers) > 3 or numbers[:2] == [0, 1])


def header_evidence(line: list[str], below: list[list[str]]) -> int:
    """Return how many more of a line's cells look like names than like the values `below` them."""
    line = [cell.strip() for cell in line]
    # Files that were joined end to end repeat their header.
    below = [row for row in below[:MOST_ROWS] if [cell.strip() for cell in row] != line]
    are_numbered = _are_numbered(line)
    cells = zip(line, _columns(below), strict=False)
    votes = [_vote(cell, rest) for cell, rest in cells if not (are_numbered and cell.isdecimal())]
    # A header may have many numbers among its names, so those do not outweigh a clear name.
    return max(0, sum(votes)) if 1 in votes else sum(votes)


def is_like_rows(line: list[str], rows: list[list[str]]) -> bool:
    """Return whether a line is filled in as the rows are, which a title is not."""
    cells = zip(line, _columns(rows), strict=False)
    return all(_form(cell.strip()) in set(map(_form, column)) for cell, column in cells)
