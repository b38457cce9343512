"""Which line of a text file is its header, and what stands between its cells."""

import polars as pl
import pytest

from graphmill.ingest.database.cells import open_file
from graphmill.ingest.source import ReadOptions
from graphmill.tables.name_table import open_names


def read(tmp_path, text, name="t.csv"):
    (tmp_path / name).write_text(text)
    file = open_file(tmp_path / name, ReadOptions())
    return pl.concat(frame for _, frame in file.batches(file.columns))


@pytest.mark.parametrize(
    "lines",
    [
        ["code,people,state", "a1,40,TX", "a2,17,ID", "a3,90,NY"],
        ["code,people,state", "a1,40,ID", "a2,17,TX", "a3,90,NY"],
        ["code,people,state", "a1,40,TX", "a2,17,NY", "a3,90,ID"],
        ["country,language", "France,fr", "Indonesia,id", "Peru,es"],
        ["word,count", "edge,4", "node,7", "graph,9"],
    ],
)
def test_a_row_that_holds_a_usual_name_is_not_taken_for_the_header(tmp_path, lines):
    found = read(tmp_path, "\n".join(lines))
    assert [",".join(found.columns), *map(",".join, found.rows())] == lines


@pytest.mark.parametrize("rows", ["1,red\n2,blue\n", "ann,red\nbob,blue\n"])
def test_a_title_with_a_cell_for_each_column_is_still_no_header(tmp_path, rows):
    assert read(tmp_path, f"Exported,3 May 2024\nid,colour\n{rows}").columns == ["id", "colour"]


@pytest.mark.parametrize(
    ("first", "is_header"),
    [("Chad,17,4.5", False), ("land,2019,2020", True), ("0,1,2", True), ("land,size,q1", True)],
)
def test_a_first_line_that_is_like_the_others_is_a_row(tmp_path, first, is_header):
    found = read(tmp_path, f"{first}\nPeru,34,1.25\nMali,21,7.5\n")
    assert len(found) == 3 - is_header


def test_double_colons_separate_cells_but_not_the_parts_of_a_name(tmp_path):
    films = read(tmp_path, "1::Up, Up (1995)::Drama|War\n2::Go, Go (1996)::Crime|War\n", "a.dat")
    assert films.row(0) == ("1", "Up, Up (1995)", "Drama|War")
    genes = read(tmp_path, "gene,drug\nGene::1,Drug::4\nGene::2,Drug::5\n", "b.txt")
    assert genes.row(0) == ("Gene::1", "Drug::4")


@pytest.mark.parametrize(
    ("given", "between"), [("~|~", "~|~"), (":", ":"), ("§", "§"), ("tab", "\t")]
)
def test_a_given_separator_cuts_the_files_that_have_it(tmp_path, given, between):
    (path := tmp_path / "a.txt").write_text(f"a,b,c{between}d\ne,f,g{between}h\n")
    (other := tmp_path / "b.csv").write_text("a,b\nc,d\n")
    tables = (open_names(each, separator=given) for each in (path, other))
    rows = [next(table.batches(table.columns))[1].row(0) for table in tables]
    assert rows == [("a,b,c", "d"), ("a", "b")]


def test_a_line_that_names_groups_of_columns_is_no_header(tmp_path):
    found = read(tmp_path, "Who,,Sizes,\ncode,land,height,width\na1,Peru,3,4\na2,Mali,5,6\n")
    assert (found.columns, len(found)) == (["code", "land", "height", "width"], 2)
