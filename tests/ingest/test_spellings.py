"""Ids that are spelled in two ways are joined, or refused by cause."""

from itertools import product

import polars as pl
import pytest

from graphmill.ingest.database.cells import key_codes, open_file, respelled_links
from graphmill.ingest.ids.reading import read_ids
from graphmill.ingest.ids.spellings import Spellings
from graphmill.ingest.source import ReadOptions
from graphmill.runtime.errors import InputError


def spellings(*known):
    return Spellings(lambda: [pl.Series(known[:2]), pl.Series(known[2:], dtype=pl.String)], "a.csv")


def test_ids_are_read_alike_from_text_and_from_numbers():
    text = pl.Series([" 12.0", "12,0", "12", "12,000", "1.50", "NULL", "nan", ""])
    assert read_ids(text, None).to_list() == ["12"] * 3 + ["12,000", "1.50", None, None, None]
    assert read_ids(text, None, null_words=False)[5] == "NULL"
    assert read_ids(pl.Series([12.0, float("nan")]), None).to_list() == ["12", None]


@pytest.mark.parametrize(
    ("known", "given", "cause"),
    [
        ("00417", "417", "leading zeros"),
        ("417", "000417", "leading zeros"),
        ("c9e-ab", "C9E-AB", "letter case"),
        ("417.0", "417", "decimal point"),
        ("4170", "4,170", "marks of a number"),
        ("417", "4.170000000000000000e+02", "marks of a number"),
        ("417", "'417\u200b", "spaces or quotes"),
    ],
)
def test_another_spelling_is_joined_and_said(known, given, cause):
    names = pl.Series([given, "new", None, given])
    found = spellings("x", "y", known).join([names, names[:1]], "b.csv")
    assert found.rows_of(names).tolist() == [2, -1, -1, 2]
    assert found.cells == 3
    assert cause in found.note


def test_a_spelling_of_two_known_ids_is_refused():
    with pytest.raises(
        InputError, match=r"'7' is not in a.csv, .* '07' or '007', .* leading zeros"
    ):
        spellings("07", "8", "007").join([pl.Series(["7"])], "b.csv")


def test_an_id_that_a_spreadsheet_rounded_is_refused():
    with pytest.raises(InputError, match="spreadsheet has rounded"):
        spellings("400638133393", "400638133394").join([pl.Series(["4.00638E+11"])], "b.csv")


def test_ids_that_letter_case_tells_apart_are_not_joined():
    codes = ["".join(each) for each in product("abcABC", repeat=3)]
    assert not spellings(*codes[5:]).join([pl.Series(codes[:5])], "b.csv").cells


def test_a_link_of_two_columns_is_joined_by_its_codes(tmp_path):
    (tmp_path / "a.csv").write_text("shop,no\nx,01\nx,02\ny,01\n")
    file = open_file(tmp_path / "a.csv", ReadOptions())
    keys = next(file.batches(file.columns))[1].get_columns()
    cells = [pl.Series(["Y", "x", "z"]), pl.Series([1, 2, 1])]
    found = respelled_links([cells], file, lambda: [keys], file, "shop,no")
    assert found.rows_of_hashes(key_codes(cells, file)[0]).tolist() == [2, 1, -1]
    assert key_codes(cells, file, loose=True)[0][0] == key_codes(keys, file, loose=True)[0][2]
