"""Delta tables, the formats that are refused, and Spark's timestamps."""

import json
import struct
import zlib
from datetime import date, datetime

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from databases import read_database, save, store_tables
from polars.testing import assert_frame_equal
from servers import upload

from graphmill import InputError
from graphmill.tables.fetching.local import as_local
from graphmill.tables.parquet_file import ParquetFile

deltalake = pytest.importorskip("deltalake")

ROWS = pl.DataFrame(
    {
        "n": range(12),
        "shop": ["a b/%c", None, "é"] * 4,
        "day": [date(2024, 1, 1 + n % 2) for n in range(12)],
    }
)


def write(folder, frame, **options):
    deltalake.write_deltalake(folder, frame.to_arrow(), **options)
    return deltalake.DeltaTable(folder)


def read(folder):
    table = ParquetFile(folder, twins=False)
    rows = pl.concat(frame.select(table.columns) for _, frame in table.batches(table.columns, 5))
    assert table.rows_estimate() == len(rows) and not table.notes
    return rows.sort("n")


def delete_by_vector(folder, rows):
    """Commit a deletion vector for the table's one file, as Spark does."""
    log = sorted((folder / "_delta_log").glob("*.json"))
    actions = map(json.loads, log[-1].read_text().splitlines())
    add = next(each["add"] for each in actions if "add" in each)
    bitmap = struct.pack(f"<IIHHI{len(rows)}H", 12346, 1, 0, len(rows) - 1, 16, *rows)
    data = struct.pack("<IQI", 1681511377, 1, 0) + bitmap
    (folder / f"deletion_vector_00000000-0000-0000-0000-{len(log):012}.bin").write_bytes(
        struct.pack(">BI", 1, len(data)) + data + struct.pack(">I", zlib.crc32(data))
    )
    vector = {"storageType": "u", "pathOrInlineDv": f"{len(log):020}", "offset": 1}
    vector |= {"sizeInBytes": len(data), "cardinality": len(rows)}
    removed = {x: add[x] for x in ("path", "dataChange", "deletionVector") if x in add}
    actions = {"remove": removed}, {"add": add | {"deletionVector": vector}}
    log[0].with_stem(f"{len(log):020}").write_text("\n".join(map(json.dumps, actions)))


@pytest.mark.parametrize("settings", [{}, {"delta.columnMapping.mode": "name"}])
def test_a_delta_table_equals_its_current_rows(tmp_path, settings):
    table = write(tmp_path, ROWS, partition_by=["shop", "day"], configuration=settings)
    table.delete("n < 3")
    table.create_checkpoint()
    for each in sorted((tmp_path / "_delta_log").glob("*.json"))[:-1]:
        each.unlink()
    deltalake.DeltaTable(tmp_path).update({"n": "n + 100"}, predicate="n = 11")
    assert_frame_equal(read(tmp_path), ROWS[3:].with_columns(pl.col("n").replace(11, 111)))
    assert ParquetFile(tmp_path, False).folder_columns == ["shop", "day"]


def test_a_column_that_was_added_later_is_empty_in_older_parts(tmp_path):
    write(tmp_path, ROWS[:6].drop("day"))
    write(tmp_path, ROWS[6:], mode="append", schema_mode="merge")
    assert_frame_equal(read(tmp_path), ROWS.with_columns(pl.when(pl.col("n") > 5).then("day")))


def test_a_partition_and_a_folder_of_tables_go_by_the_logs_too(tmp_path):
    write(tmp_path / "all/a", ROWS, partition_by=["day"]).delete("n < 4")
    assert read(tmp_path / "all")["n"].to_list() == list(range(4, 12))
    assert read(tmp_path / "all/a/day=2024-01-01")["n"].to_list() == [4, 6, 8, 10]


def test_a_deletion_vector_changes_the_rows_although_no_part_changes(tmp_path, store):
    tables = store_tables()
    orders = tables.pop("orders")
    folder = save(tmp_path / "my shop", tables) / "orders"
    write(
        folder,
        orders.with_row_index("n").cast({"n": int}),
        configuration={"delta.enableDeletionVectors": "true"},
    )
    for deleted in ([], [0, 7, 300], [1, 8, 599]):
        if deleted:
            delete_by_vector(folder, deleted)
        assert read(folder)["n"].to_list() == [n for n in range(600) if n not in deleted]
        database = read_database(store, folder.parent)
        assert database.snapshot.tables["orders"]["rows"] == 600 - len(deleted)
    assert ParquetFile(folder, False).place(1).endswith(".parquet, row 3")


def test_a_delta_table_in_a_bucket_is_fetched_without_its_removed_files(tmp_path, bucket, store):
    write(tmp_path / "lake/t", ROWS, partition_by=["day"]).delete("n < 4")
    address = upload(bucket, tmp_path / "lake", "lake")
    for _ in range(2):
        with as_local(store, address) as folder:
            assert_frame_equal(read(folder / "t"), ROWS[4:])
            assert len(list(folder.rglob("*.parquet"))) == 2
    with pytest.raises(InputError, match="partition of a Delta table"):
        as_local(store, f"{address}/t/day=2024-01-01").__enter__()


def test_a_damaged_delta_table_is_refused(tmp_path, store):
    write(tmp_path, ROWS)
    next(tmp_path.glob("*.parquet")).unlink()
    with pytest.raises(InputError, match="is missing, although"):
        store.inputs.identify(tmp_path)
    next(tmp_path.glob("_delta_log/*.json")).write_text("{")
    with pytest.raises(InputError, match="whose log cannot be read"):
        read(tmp_path)


@pytest.mark.parametrize("feature", ["catalogManaged", "somethingNew"])
def test_a_delta_table_with_an_unknown_feature_is_refused(tmp_path, feature):
    write(tmp_path, ROWS)
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= {"readerFeatures": [feature], "writerFeatures": [feature]}
    (tmp_path / f"_delta_log/{1:020}.json").write_text(json.dumps({"protocol": protocol}))
    with pytest.raises(InputError, match=f"(?i){feature[:7]}"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("mark", "name"),
    [
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark stream"),
    ],
)
def test_other_formats_with_a_log_are_refused_by_name(tmp_path, mark, name):
    save(tmp_path / "data", {"part": ROWS}, kind="parquet")
    (tmp_path / mark).parent.mkdir()
    (tmp_path / mark).touch()
    for folder in (tmp_path, tmp_path / "data"):
        with pytest.raises(InputError, match=name):
            read(folder)


def test_sparks_far_timestamps_stay_far(tmp_path):
    times = [datetime(1, 1, 1), datetime(2024, 1, 5, 9, 30, 0, 7), datetime(9999, 12, 31)]
    table = pa.table({"n": range(3), "closed_at": times})
    for stored in (False, True):
        pq.write_table(
            table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=stored
        )
        assert read(tmp_path / "t.parquet")["closed_at"].to_list() == times
