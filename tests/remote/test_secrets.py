"""Secrets stay out of addresses, and a block's variables all take effect."""

import json
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from servers import PASSWORD, SECRET_KEY

from graphmill import InputError
from graphmill.runtime import addresses
from graphmill.runtime.addresses import secrets_of, use_credentials, without_password
from graphmill.runtime.aws_settings import aws_settings
from graphmill.runtime.bucket import Bucket
from graphmill.tables.fetching.local import local
from graphmill.tables.fetching.pg_settings import connection_string


@pytest.fixture(autouse=True)
def no_other_credentials(monkeypatch):
    monkeypatch.setattr(addresses, "_secrets", {})
    monkeypatch.setattr(addresses, "_from_block", {})
    for name in addresses.credentials("AWS_"):
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("address", "clean", "secrets"),
    [
        ("me:a%2Fb@host:5/db", "me@host:5/db", {"password": "a/b"}),
        ("me:a@b/c?@host/db", "me@host/db", {"password": "a@b/c?"}),
        ("me:1234/abc@host", "me@host", {"password": "1234/abc"}),
        ("me:/abc@host/db", "me@host/db", {"password": "/abc"}),
        ("me:a?b=c@host/db", "me@host/db", {"password": "a?b=c"}),
        ("me@srv:abc@host/db", "me%40srv@host/db", {"password": "abc"}),
        ("me:pw@host/db?application_name=a@b", "me@host/db?application_name=a@b", {"password": "pw"}),
        ("host:5/db?password=a@b&c&sslmode=require", "host:5/db?sslmode=require", {"password": "a@b&c"}),
        ("me:pw@[::1]:5/db?sslpassword=key", "me@[::1]:5/db", {"password": "pw", "sslpassword": "key"}),
        ("host/db?oauth_client_secret=abc", "host/db", {"oauth_client_secret": "abc"}),
        ("host:5/db?user=me@there", "host:5/db?user=me@there", {}),
        ("me@host/my@db", "me@host/my%40db", {}),
        ("a:5,b:6/db", "a:5,b:6/db", {}),
        ("/db?host=/run", "/db?host=/run", {}),
    ],
)  # fmt: skip
def test_secrets_are_taken_out_of_an_address(address, clean, secrets):
    for scheme in ("postgres", "jdbc:postgresql", "postgresql+psycopg"):
        found = without_password(f"{scheme}://{address}")
        assert found == f"postgresql://{clean}" == without_password(found)
        assert secrets_of(found) == secrets


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:SECRET@host/my@db",
        "postgresql://me:SECRET/db",
        "mysql://me:SECRET@host/db",
        "jdbc:mysql://host/db?user=me&password=SECRET",
        "host=db user=me password=SECRET",
        "s3://key:a/SECRET@bucket/data",
        "s3://bucket/data?X-Amz-Signature=SECRET",
    ],
)
def test_an_address_that_cannot_be_parted_from_its_secret_is_not_repeated(address, cli, store):
    for command in (["ingest"], ["schema"], ["train", "relational"]):
        status, said = cli(*command, address, "--store", store.root)
        assert status == 2 and "SECRET" not in said.replace("AWS_SECRET", ""), said


def test_a_blocks_variables_reach_postgres_unless_the_address_overrules_them(postgres, store):
    postgres.run("CREATE TABLE t AS SELECT 1 AS n")
    block = {"PGHOST": "127.0.0.1", "PGPORT": str(postgres.port), "PGUSER": "me"}
    block |= {"PGPASSWORD": PASSWORD, "PGDATABASE": postgres.address.rpartition("/")[2]}
    use_credentials(block)
    assert (local(store, "postgresql://") / "t.parquet").exists()
    use_credentials(block | {"PGSSLMODE": "require", "PGUSER": "other", "PGSSLPASSWORD": "a b"})
    with pytest.raises(InputError, match="does not support SSL"):
        local(store, postgres.address)
    assert (local(store, f"{postgres.address}?sslmode=disable") / "t.parquet").exists()
    assert "sslpassword=a%20b" in connection_string(postgres.address)


def test_a_variable_that_would_be_dropped_is_refused(monkeypatch):
    from prefect.blocks.system import Secret
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from graphmill import Resources
    from graphmill.orchestration.credentials import block_variables

    block = Secret(value=json.dumps({"PGSSLMODE": "require", "PGSSLMOD": "x", "HF_TOKEN": "y"}))
    monkeypatch.setattr(Secret, "load", lambda *_, **__: block)
    with (
        temporary_settings({PREFECT_API_URL: "http://127.0.0.1:1/api"}),
        pytest.raises(InputError, match="holds HF_TOKEN, PGSSLMOD, which"),
    ):
        block_variables("keys", Resources())


def test_a_deployment_with_a_password_is_refused(monkeypatch):
    from graphmill.flows import train_relational
    from graphmill.orchestration import job_flow

    run = SimpleNamespace(flow_run=SimpleNamespace(deployment_id=1, auto_scheduled=False))
    monkeypatch.setattr(job_flow, "FlowRunContext", SimpleNamespace(get=lambda: run))
    with pytest.raises(InputError, match=r"^data holds a password"):
        train_relational.check("postgresql://me:pw@127.0.0.1:1/db")


@pytest.mark.parametrize(
    "variables",
    [
        {"AWS_SKIP_SIGNATURE": "false"},
        {"AWS_ACCESS_KEY_ID": "key"},
        {"AWS_WEB_IDENTITY_TOKEN_FILE": "token"},
        {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "http://127.0.0.1:1"},
    ],
)
def test_half_a_way_in_does_not_leave_the_client_to_find_one(variables):
    use_credentials(variables)
    with pytest.raises(InputError, match="needs credentials"):
        aws_settings("s3://bucket")


def test_a_blocks_way_in_reaches_the_client():
    for name, value in (("skip_signature", "true"), ("metadata_endpoint", "http://127.0.0.1:1")):
        use_credentials({f"AWS_{name.upper()}": value})
        assert Bucket("s3://bucket")._client.config[name] == value


def test_a_block_overrules_the_environment_and_a_profile_is_read(bucket, tmp_path, monkeypatch):
    bucket.write("a", b"1")
    endpoint = aws_settings("")["endpoint"]
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text("[profile work]\nregion = us-east-1\n[profile sso]")
    (tmp_path / ".aws/credentials").write_text(
        f"[work]\naws_access_key_id = tester\naws_secret_access_key = {SECRET_KEY}"
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-that-one")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:1")
    use_credentials({"AWS_ENDPOINT_URL": endpoint, "AWS_PROFILE": "work"})
    assert Bucket(bucket.address).read("a")[0] == b"1"
    use_credentials({"AWS_ENDPOINT_URL": endpoint})
    monkeypatch.delenv("AWS_ACCESS_KEY_ID"), monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert Bucket(bucket.address).read("a")[0] == b"1"
    monkeypatch.setenv("AWS_PROFILE", "sso")
    with pytest.raises(InputError, match=r"AWS_PROFILE is 'sso'.*export-credentials"):
        Bucket(bucket.address)


@pytest.mark.server
def test_a_served_store_keeps_its_blocks_from_other_users(store, monkeypatch):
    from cryptography.fernet import Fernet
    from prefect.blocks.system import Secret
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from graphmill.orchestration.server import store_server

    key = Fernet.generate_key()
    monkeypatch.setenv("PREFECT_SERVER_ENCRYPTION_KEY", key.decode())
    with store_server(store, 0) as server, temporary_settings({PREFECT_API_URL: server.url}):
        Secret(value={"PGPASSWORD": PASSWORD}).save("keys")
        files = list(store.root.glob("prefect/prefect.db*"))
        assert files and not any(each.stat().st_mode & 0o004 for each in files)
    with closing(sqlite3.connect(store.root / "prefect/prefect.db")) as database:
        ((data,),) = database.execute("SELECT data FROM block_document")
    assert PASSWORD in Fernet(key).decrypt(json.loads(data)).decode()
