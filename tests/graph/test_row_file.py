import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from xxhash import xxh3_128_hexdigest

from graphmill.graph import row_file
from graphmill.graph.facts import FEATURES
from graphmill.graph.row_copy import copy_all, copy_rows
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import RowWriter, write_rows
from graphmill.ingest.nodes.reader import FeatureWriter
from graphmill.store.artifacts import Draft
from graphmill.store.keys import checksum


@given(
    rows=st.integers(1, 3000),
    width=st.sampled_from([1, 3, 256, 1433]),
    dtype=st.sampled_from(["float32", "float16"]),
    chunk=st.sampled_from([100, 20_000, 1 << 23]),
    ours=st.booleans(),
)
def test_take_and_scan_equal_indexing(tmp_path_factory, rows, width, dtype, chunk, ours):
    rng, path = np.random.default_rng(rows), tmp_path_factory.mktemp("rows") / "m.npy"
    matrix = rng.standard_normal((rows, width), np.float32)
    if ours:
        with RowWriter(path, dtype, (width,), rows, buffer_bytes=chunk) as writer:
            for block in np.array_split(matrix, 3):
                writer.append(block)
        assert writer.checksum == checksum(path)
    else:
        np.save(path, matrix.astype(dtype))
    matrix = matrix.astype(dtype)
    np.testing.assert_array_equal(np.load(path), matrix)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_file, "CHUNK_BYTES", chunk)
        file, wanted = RowFile(path), rng.integers(rows, size=rng.integers(1, 200))
        out, at = np.zeros((len(wanted), width + 2), np.float32), rng.permutation(len(wanted))
        file.take(wanted, out[:, 1:-1], at)
        np.testing.assert_array_equal(out[at], np.pad(matrix[wanted], ((0, 0), (1, 1))))
        np.testing.assert_array_equal(
            np.concatenate([each.copy() for _, each in file.scan()]), matrix
        )


def test_a_wrong_guess_of_the_rows_gives_no_wrong_checksum(tmp_path):
    for guess in (4, 5):
        (draft := Draft(tmp_path / str(guess))).path.mkdir()
        with FeatureWriter(draft, guess, 3) as writer:
            writer.append(np.ones((5, 3), np.float32))
        draft.content_key(None)
        assert draft.checksums[FEATURES] == xxh3_128_hexdigest((draft / FEATURES).read_bytes())


def test_far_rows_are_read_alone(tmp_path):
    np.save(tmp_path / "m.npy", np.zeros((10_000, 256), np.float32))
    file = RowFile(tmp_path / "m.npy")
    file.take(np.array([0, 1, 9000]), np.empty((3, 256), np.float32))
    assert 3 * 1024 <= file.bytes_read <= 3 * 4096


def test_rows_out_of_range_never_reach_a_kernel():
    matrix = np.zeros((3, 2), np.float32)
    for rows, at in (([3], [0]), ([-1], [0]), ([0], [3])):
        with pytest.raises(IndexError):
            copy_rows(matrix, np.array(rows), matrix.copy(), np.array(at))


def test_writing_lets_each_block_go_before_the_next_is_made(tmp_path):
    def blocks():
        for _ in range(2):
            held = weakref.ref(block := np.ones(5, np.int32))
            yield block
            del block
            assert held() is None

    write_rows(Draft(tmp_path), "rows.npy", np.int32, (10,), blocks())
    assert np.load(tmp_path / "rows.npy").sum() == 10


@pytest.mark.parametrize("kinds", ["f4 f2", "f2 f4", "f2 f2", "u1 u1", "i8 i8"])
def test_rows_of_any_width_are_copied_into_some_columns_and_no_others(kinds):
    rng, (source_kind, kind) = np.random.default_rng(0), kinds.split()
    for width in (1, 7, 8, 9, 31, 32, 33, 100):
        source = (50 * rng.random((40, width + 3))).astype(source_kind)[:, 2:-1]
        at, expected = rng.permutation(40), np.zeros((41, width + 2), kind)
        out, scattered = expected.copy(), expected.copy()
        expected[:40, 1:-1] = source
        copy_all(source, out[:, 1:-1])
        copy_rows(source, at, scattered[:, 1:-1], at)
        assert np.array_equal(out, expected) and np.array_equal(scattered, expected)
