"""What features, labels and times are taken to be."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from graphs import lists_of
from reading import classes_of, labels_of, matrix_of, read, tables

from graphmill.graph.csr import Graph
from graphmill.ingest.scaling import Moments, scaled


def one_column(store, folder, cells, column="a", **options):
    rows = [f'{i},train,"{cell}",{i % 2}\n' for i, cell in enumerate(cells)]
    header = f"id,split,{column},{'label' if column == 'a' else 'a'}\n"
    return read(store, tables(folder, header + "".join(rows), "source,target"), **options)


def days(*moments):
    return [(datetime(*each) - datetime(1970, 1, 1)).total_seconds() / 86_400 for each in moments]


@pytest.mark.parametrize(
    ("cells", "expected", "options"),
    [
        (["1,234.5", "$12", "(3)", "\u22124", "50%", "1e3"], [1234.5, 12, -3, -4, 0.5, 1000], {}),
        (["1.234,5", "1.234", "2,5", "1 000,25 €"], [1234.5, 1234, 2.5, 1000.25], {}),
        (["76\u00a0406,35", "5\u00a0956,93"], [76406.35, 5956.93], {}),
        (["1,234", "2"], [1234, 2], {"decimal_comma": False}),
        (["1,234", "2"], [1.234, 2], {"decimal_comma": True}),
        (["TRUE", "false", "Yes", "no"], [1, 0, 1, 0], {}),
        (["2024-03-05", "2024-03-05T06:00:00+02:00"], days((2024, 3, 5), (2024, 3, 5, 4)), {}),
        (["3/25/24 6:00 PM", "3/5/2024"], days((2024, 3, 25, 18), (2024, 3, 5)), {}),
        (["05.03.2024", "5 Mar 2024", "March 5, 2024"], days((2024, 3, 5)) * 3, {}),
        (["01/02/2024"], days((2024, 2, 1)), {"day_first": True}),
        (["1", "", "NA"], [[1, 0], [0, 1], [0, 1]], {}),
        (["[1 2]", "3;4", ""], [[1, 2, 0], [3, 4, 0], [0, 0, 1]], {}),
        (["b", "a", "b", "", "a", "a"], [[0, 1], [1, 0], [0, 1], [0, 0], [1, 0], [1, 0]], {}),
    ],
)
def test_cells_have_the_values_that_people_mean(store, tmp_path, cells, expected, options):
    found = matrix_of(one_column(store, tmp_path, cells, scale=False, **options))
    np.testing.assert_allclose(found, np.reshape(expected, (len(cells), -1)), rtol=1e-6)


def test_scaling_equals_standardizing_and_spares_what_is_on_one_scale():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((999, 4)) * [1e-9, 1, 1e9, 3] + [0, 1e12, 0, 5]
    rows[::7, 3] = np.nan
    moments = Moments(4)
    moments.add(rows[:1]), moments.add(rows[1:])
    expected = np.nan_to_num((rows - np.nanmean(rows, 0)) / np.nanstd(rows, 0))
    np.testing.assert_allclose(scaled(rows, moments.scaler(None)), expected, atol=0.03)
    for fine in (rng.standard_normal((999, 4)), rng.poisson(0.05, (999, 100)) / 50):
        (moments := Moments(fine.shape[1])).add(fine)
        assert moments.scaler(None)["scale"] is None


@pytest.mark.parametrize(
    ("cells", "task", "classes", "labels"),
    [
        (["TRUE", "False", "", "true"], None, [False, True], {0: 1, 1: 0, 3: 1}),
        (["b", "", "", "NA"], None, ["NA", "b"], {0: 1, 3: 0}),
        (
            ["a|b", "['b', 'c d']", "", "[]"],
            "multilabel",
            ["a", "b", "c d"],
            {0: [1, 1, 0], 1: [0, 1, 1], 3: [0, 0, 0]},
        ),
        (["-1", "NA", "1,000.5"], "regression", [], {0: -1, 2: 1000.5}),
        ([i / 4 for i in range(30)], None, [], {i: i / 4 for i in range(30)}),
    ],
)
def test_labels_as_they_come(store, tmp_path, cells, task, classes, labels):
    dataset = one_column(store, tmp_path, cells, "label", task=task)
    assert (classes_of(dataset), labels_of(dataset)) == (classes, labels)


def test_several_columns_of_flags_are_several_labels(store, tmp_path):
    folder = tables(tmp_path, "id,split,p,q,a\nu,train,1,1,0\nv,train,0,1,1\nw,train,,,2\n")
    dataset = read(store, folder, label_column="p,q")
    assert (classes_of(dataset), labels_of(dataset)) == (["p", "q"], {0: [1, 1], 1: [0, 1]})


def test_by_time_no_node_hears_anything_later_than_its_split(store, tmp_path):
    rng = np.random.default_rng(0)
    born, ends, when = (
        rng.permutation(100),
        rng.integers(100, size=(900, 2)),
        rng.integers(100, size=900),
    )

    def dates(offsets):
        return np.datetime64("2024-01-01") + offsets

    pl.DataFrame({"id": range(100), "label": born % 2, "a": 1, "At": dates(born)}).write_parquet(
        tmp_path / "nodes.parquet"
    )
    pl.DataFrame({"src": ends[:, 0], "dst": ends[:, 1], "at": dates(when)}).write_csv(
        tmp_path / "edges.csv"
    )
    dataset = read(store, tmp_path, time_column="at")
    assert sorted(born[np.load(dataset["split"] / "train_nodes.npy")]) == list(range(60))
    assert sorted(born[np.load(dataset["test"] / "test_nodes.npy")]) == list(range(80, 100))
    cutoff, expected = np.select([born < 60, born < 80], [59, 79], 99), [set() for _ in born]
    for (u, v), time in zip([*ends, *ends[:, ::-1]], [*when, *when], strict=True):
        if max(time, born[u]) <= cutoff[v]:
            expected[v].add(u)
    assert lists_of(Graph(dataset["edges"].path)) == list(map(sorted, expected))
    assert (dataset.shape.width, dataset.record["summary"]["edges"]) == (
        1,
        len({frozenset(each) for each in ends}),
    )
