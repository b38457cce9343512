"""Tables from SQLite, PostgreSQL and a bucket."""

import json
import os
import sqlite3
import time
import tomllib
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import polars as pl
import pytest
from databases import CHURN, save, store_tables
from graphs import planted
from servers import PASSWORD, SECRET_KEY, Proxy, holds_secret, set_policy, upload

from graphmill import DatabaseOptions, InputError, RelationalConfig, load_model
from graphmill.runtime import bucket as buckets
from graphmill.runtime.addresses import use_credentials
from graphmill.store.keys import checksum
from graphmill.tables.fetching import sql_tables
from graphmill.tables.fetching.local import as_local
from graphmill.tables.fetching.sql_tables import identifier

ODD_TABLE, ODD_COLUMN = "../Or\"ders'; DROP TABLE customers; --", 'who"; --'


def to_sqlite(path, tables, keys=None):
    with closing(sqlite3.connect(path)) as database, database:
        for name, frame in tables.items():
            frame = frame.with_columns(pl.selectors.temporal().cast(pl.String))
            parts = [*map(identifier, frame.columns), *(keys or {}).get(name, ())]
            database.execute(f"CREATE TABLE {identifier(name)} ({', '.join(parts)})")
            marks = ", ".join("?" * frame.width)
            database.executemany(f"INSERT INTO {identifier(name)} VALUES ({marks})", frame.rows())
    return path


def to_postgres(server, tables, keys=None):
    with server.connect() as connection, connection.cursor() as cursor:
        for name, frame in tables.items():
            cursor.adbc_ingest(name, frame.to_arrow(compat_level=pl.CompatLevel.oldest()))
            for each in (keys or {}).get(name, ()):
                cursor.execute(f"ALTER TABLE {identifier(name)} ADD {each}")
    return server.address


@pytest.fixture(params=["sqlite", "postgres"])
def to_sql(request, tmp_path):
    if request.param == "sqlite":
        return partial(to_sqlite, tmp_path / "shop.db")
    return partial(to_postgres, request.getfixturevalue("postgres"))


@pytest.fixture
def fit(run_flow):
    return partial(run_flow, "train_relational", RelationalConfig, epochs=1, hidden=8)


def learned(result):
    return [
        Path(result["model_path"], x).read_bytes() for x in ("weights.safetensors", "forests.npz")
    ]


def copied(store, data, table):
    with as_local(store, data) as folder:
        return pl.read_parquet(folder / f"{table}.parquet")


@pytest.mark.slow
def test_formula_1_gives_one_model_from_every_source(fit, public_data, postgres, bucket, tmp_path):
    folder, labels = public_data / "f1/tables", public_data / "f1/labels/driver-top3.csv"
    options = {"infer_schema_length": None, "try_parse_dates": True}
    tables = {each.stem: pl.read_csv(each, **options) for each in folder.glob("*.csv")}
    tables = {
        x: y.with_columns(pl.selectors.by_dtype(pl.Time).cast(pl.String)) for x, y in tables.items()
    }
    keys = {x: [f"PRIMARY KEY ({identifier(y.columns[0])})"] for x, y in tables.items()}
    keys["results"].append('FOREIGN KEY ("driverId") REFERENCES drivers')
    tables = dict(sorted(tables.items()))
    sources = (
        folder,
        to_sqlite(tmp_path / "f1.db", tables, keys),
        to_postgres(postgres, tables, keys),
        upload(bucket, folder, "f1"),
    )
    read = DatabaseOptions(entity="drivers", labels=labels)
    first, *others = (fit(x, read=read, store=tmp_path / str(i)) for i, x in enumerate(sources))
    for each in others:
        assert each["schema"] == first["schema"] and learned(each) == learned(first)


def test_declared_keys_are_followed_and_odd_names_stay_names(to_sql, fit, cli, store, tmp_path):
    tables = store_tables()
    customers = tables["customers"].select(code=pl.col("id").str.slice(1).cast(int), age="age")
    orders = tables["orders"].with_columns(pl.col("customer_id").str.slice(1).cast(int))
    tables = {"customers": customers, ODD_TABLE: orders.rename({"customer_id": ODD_COLUMN})}
    keys = {
        "customers": ["PRIMARY KEY (code)"],
        ODD_TABLE: [f"FOREIGN KEY ({identifier(ODD_COLUMN)}) REFERENCES customers"],
    }
    source = to_sql(tables, keys)
    status, said = cli("schema", source, "--store", store.root)
    assert status == 0 and "# a foreign key in the database" in said
    assert tomllib.loads(said)["tables"][ODD_TABLE]["links"] == {ODD_COLUMN: "customers"}
    result = fit(source, read=DatabaseOptions(**CHURN | {"events": ODD_TABLE}))
    assert result["dataset"]["links"] == {f"{ODD_TABLE}.{ODD_COLUMN}": 600}
    assert load_model(result["model_path"]).predict(tmp_path / "out.csv", data=source) == 40
    again = fit(source, read=DatabaseOptions(**CHURN | {"events": ODD_TABLE}))
    assert again["outcome"] == "unchanged" and len(list(store.root.glob("sources/*"))) == 1


def test_all_tables_are_read_at_one_moment(to_sql, store, monkeypatch, request):
    source, write_parts = (
        to_sql({x: pl.DataFrame({"n": range(25)}) for x in "ab"}),
        sql_tables._write_parts,
    )
    if isinstance(source, Path):
        (other := sqlite3.connect(source, isolation_level=None)).execute(
            "PRAGMA journal_mode = WAL"
        )
    write = other.execute if isinstance(source, Path) else request.getfixturevalue("postgres").run

    def then_write(batches, folder):
        write_parts(batches, folder)
        write("INSERT INTO b VALUES (99)")

    monkeypatch.setattr(sql_tables, "PART_ROWS", 10)
    monkeypatch.setattr(sql_tables, "_write_parts", then_write)
    assert copied(store, source, "b")["n"].to_list() == list(range(25))
    assert copied(store, source, "b")["n"].to_list() == [*range(25), 99, 99]
    assert len(list(store.root.glob("sources/*/*/b.parquet/*"))) == 3


def test_an_error_names_the_table_and_the_row(to_sql, cli, store, tmp_path):
    source = to_sql({"things": pl.DataFrame({"id": [1, 2, 2]}), "huge": pl.DataFrame({"n": [1]})})
    (schema := tmp_path / "schema.toml").write_text(
        '[tables.things]\nkey = "id"\n[tables.huge]\nskip = true'
    )
    status, said = cli("ingest", source, "--schema", schema, "--store", store.root)
    assert status == 2 and f"{source}, table things, row 3:" in said
    assert not list(store.root.glob("sources/*/*/huge.parquet"))


def test_sqlite_cells_of_mixed_types_and_a_damaged_file(store, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "a.sqlite")) as database:
        database.executescript(
            "CREATE TABLE t (a, b, c, d); CREATE VIEW v AS SELECT 1; CREATE TABLE empty (x);"
            "INSERT INTO t VALUES (1, 1, 1, x'ff'), ('', 2.5, 'x', NULL)"
        )
    assert copied(store, path, "t").rows() == [(1, 1.0, "1", "FF"), (None, 2.5, "x", None)]
    assert copied(store, path, "empty").shape == (0, 1)
    path.write_bytes(path.read_bytes()[:100] + bytes(5000))
    with pytest.raises(InputError, match=r"a\.sqlite cannot be read as a SQLite database"):
        copied(store, path, "t")


def test_postgres_types_become_numbers_times_vectors_and_text(postgres, store):
    postgres.run(
        "CREATE TYPE mood AS ENUM ('calm')",
        "CREATE TABLE t (id numeric PRIMARY KEY, u uuid, price numeric(9, 2), m mood, at timestamptz, "
        "lasts interval, v real[], tags text[], j jsonb) PARTITION BY HASH (id)",
        "CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
        "INSERT INTO t VALUES (12345678901234567890, '00000000-0000-0000-0000-000000000001', 1.25, "
        "'calm', 'infinity', '2 minutes', '{1,2}', '{a,b}', '{}')",
    )
    uuid = "00000000-0000-0000-0000-000000000001"
    far = datetime(9999, 12, 31, tzinfo=UTC)
    expected = "12345678901234567890", uuid, 1.25, "calm", far, 120.0, [1.0, 2.0], "a b", "{}"
    assert copied(store, postgres.address, "t").rows() == [expected]
    assert not list(store.root.glob("sources/*/*/t0.parquet"))


def test_a_wrong_password_or_a_dropped_connection_is_a_clear_error(
    postgres, cli, store, monkeypatch
):
    postgres.run("CREATE TABLE t AS SELECT n AS id FROM generate_series(1, 200000) n")
    proxy = Proxy(postgres.port, lambda x: x.passed > 500_000)
    status, said = cli(
        "ingest",
        postgres.address.replace(str(postgres.port), str(proxy.port)),
        "--store",
        store.root,
    )
    assert status == 2 and proxy.dropped and "cannot be read" in said and "connection" in said
    assert not list(store.root.glob("sources/*"))
    monkeypatch.setenv("PGPASSWORD", "not-that-one")
    status, said = cli("ingest", postgres.address, "--store", store.root)
    assert status == 2 and "password authentication failed" in said and "not-that-one" not in said


@pytest.mark.server
def test_credentials_reach_no_record(postgres, bucket, server, cli, store, tmp_path, monkeypatch):
    from forked import api
    from prefect.blocks.system import Secret
    from prefect.settings import PREFECT_API_URL, temporary_settings

    address = to_postgres(postgres, store_tables()).replace("me@", "me:p%40ss%2Fword%207731@")
    address += "?sslpassword=key-phrase"
    monkeypatch.delenv("PGPASSWORD"), monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    flags = [x for name, value in CHURN.items() for x in (f"--{name}", value)]
    flags += "--epochs", 1, "--store", store.root, "--credentials", "keys", "--json"
    with temporary_settings({PREFECT_API_URL: server}):
        Secret(value={"AWS_SECRET_ACCESS_KEY": SECRET_KEY}).save("keys", overwrite=True)
        status, said = cli(
            "train", "relational", address, *flags, "--predictions", f"{bucket.address}/out.csv"
        )
    use_credentials({})
    assert status == 0 and len(bucket.read("out.csv")[0].splitlines()) == 41, said
    recorded = said + "".join(
        json.dumps(api(server, f"{x}/filter")) for x in ("flow_runs", "logs", "artifacts")
    )
    secrets = PASSWORD, "7731@", "%207731", "key-phrase", SECRET_KEY
    assert postgres.address in recorded and not any(each in recorded for each in secrets)
    assert not holds_secret(store.root, *secrets)
    (job := tmp_path / "job.toml").write_text(f'job = "relational"\ndata = "{address}"')
    status, said = cli("run", job)
    assert status == 2 and "holds a password" in said and "7731" not in said


def test_an_unchanged_object_is_not_fetched_again_however_many_there_are(
    bucket, store, monkeypatch
):
    for number in range(1010):
        bucket.write(f"data/t/{number:04}.txt", str(number).encode())
    fetched, download = [], buckets.Bucket.download
    monkeypatch.setattr(buckets.Bucket, "download", lambda *x: fetched.append(x[1]) or download(*x))
    for count in (1010, 0, 1):
        with as_local(store, f"{bucket.address}/data") as folder:
            assert len(list(folder.glob("t/*"))) == 1010 and len(fetched) == count
            assert (folder / "t/1009.txt").read_text() == ("changed" if count == 1 else "1009")
        fetched.clear()
        if not count:
            bucket.write("data/t/1009.txt", b"changed")
    assert len(list(store.root.glob("sources/*"))) == 1


def test_results_go_to_a_bucket_and_replace_only_their_like(bucket, train, cli, tmp_path):
    data = upload(bucket, planted().write_tables(tmp_path / "data"), "papers")
    result = train(data, predictions=Path(f"{bucket.address}/nightly.parquet"))
    assert (result["model"], result["data"]) == ("papers@1", data)
    assert result["predictions"]["path"] == f"{bucket.address}/nightly.parquet"
    predict = partial(cli, "predict", result["model_path"], "--out")
    bucket.write("ids.txt", b"5\n3\n")
    for _ in range(2):
        assert (
            predict(
                f"{bucket.address}/out.csv", "--data", data, "--ids", f"{bucket.address}/ids.txt"
            )[0]
            == 0
        )
    assert pl.read_csv(bucket.read("out.csv")[0])["id"].to_list() == [5, 3]
    assert "graphmill did not write it" in predict(f"{data}/nodes.csv")[1]
    assert "lies in the input" in predict(f"{data}/more.csv", "--data", data)[1]
    assert "no such bucket" in predict("s3://missing/out.csv")[1]


def test_a_buckets_faults_are_survived_or_named(
    bucket, minio_server, store, cli, tmp_path, monkeypatch
):
    data = upload(bucket, save(tmp_path / "data", store_tables(40, 20_000)), "shop")
    ingest = partial(cli, "ingest", data, "--store", store.root)
    monkeypatch.setattr(buckets, "RETRIES", 2)
    for cuts, status in (
        (lambda x: x.passed > 300_000, 1),
        (lambda x: x.passed > 300_000 and not x.dropped, 0),
    ):
        proxy = Proxy(minio_server, cuts)
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.port}")
        found, said = ingest()
        assert proxy.dropped and found == status, said
        assert ("the connection failed or was dropped" if status else "20,000") in said
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-that-one")
    status, said = ingest()
    assert status == 2 and "access was refused (SignatureDoesNotMatch)" in said
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "needs credentials" in ingest()[1]


def test_a_transfer_may_outlast_every_limit_and_be_dropped_late(
    bucket, minio_server, tmp_path, monkeypatch
):
    (file := tmp_path / "sent").write_bytes(os.urandom(12 << 20))
    monkeypatch.setattr(buckets, "CHUNK_BYTES", 5 << 20)
    monkeypatch.setattr(buckets, "RETRYING", timedelta(seconds=0.1))

    def slow_and_dropped_once(proxy):
        time.sleep(0.001)
        return proxy.passed > 20 << 20 and not proxy.dropped

    proxy = Proxy(minio_server, slow_and_dropped_once)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.port}")
    (slow := buckets.Bucket(bucket.address)).upload("big", file)
    assert slow.download("big", tmp_path / "got") == checksum(file) == checksum(tmp_path / "got")
    assert proxy.dropped and proxy.passed < 28 << 20


def test_one_object_is_read_without_the_right_to_list(bucket, minio_server, store, monkeypatch):
    bucket.write("open/pairs.csv", b"a,b")
    allowed = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    allowed["Resource"] = f"arn:aws:s3:::{bucket.address.removeprefix('s3://')}/open/*"
    set_policy(minio_server, {"Version": "2012-10-17", "Statement": [allowed]})
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    with as_local(store, f"{bucket.address}/open/pairs.csv") as file:
        assert file.read_text() == "a,b"
    with pytest.raises(InputError, match="access was refused"):
        as_local(store, f"{bucket.address}/open").__enter__()
