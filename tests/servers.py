"""Real PostgreSQL and MinIO servers on loopback, and a proxy that breaks connections."""

import hmac
import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import uuid
from base64 import b64encode
from contextlib import contextmanager, suppress
from email.utils import formatdate
from pathlib import Path

import httpx
import pytest
from forked import until

PASSWORD, SECRET_KEY = "p@ss/word 7731", "secret-key-5519"


def program(name):
    path = os.pathsep.join([str(Path(__file__).parents[1] / ".servers/bin"), os.environ["PATH"]])
    return shutil.which(name, path=path) or pytest.skip(f"needs {name}: run `make servers`")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(list(map(str, command)), **quiet, **options)
    try:
        yield
    finally:
        process.send_signal(2)
        process.wait(60)


class Postgres:
    def __init__(self, port, name):
        self.port, self.address = port, f"postgresql://me@127.0.0.1:{port}/{name}"

    def connect(self):
        from adbc_driver_postgresql import dbapi

        return dbapi.connect(f"{self.address}?password=p%40ss%2Fword%207731", autocommit=True)

    def run(self, *statements):
        with self.connect() as connection, connection.cursor() as cursor:
            for each in statements:
                cursor.execute(each)


@pytest.fixture(scope="session")
def postgres_server():
    initdb, port = program("initdb"), free_port()
    with tempfile.TemporaryDirectory() as home:
        user = {"user": "nobody", "cwd": home} if os.geteuid() == 0 else {}  # it refuses root
        if user:
            shutil.chown(home, "nobody")
        Path(home, "password").write_text(PASSWORD)
        made = [initdb, "-D", f"{home}/data", "-U", "me", "-A", "scram-sha-256", "-E", "UTF8", "-N"]
        subprocess.run(
            [*made, f"--pwfile={home}/password"], check=True, capture_output=True, **user
        )
        settings = "-h", "127.0.0.1", "-p", port, "-k", "", "-F"
        with running([program("postgres"), "-D", f"{home}/data", *settings], **user):
            ready = [program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(port)]
            until(lambda: subprocess.run(ready).returncode == 0)
            yield Postgres(port, "postgres")


@pytest.fixture
def postgres(postgres_server, monkeypatch):
    """An empty database, whose password is in the environment."""
    postgres_server.run(f"CREATE DATABASE {(name := f'd{uuid.uuid4().hex[:8]}')}")
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    return Postgres(postgres_server.port, name)


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    minio, port, home = program("minio"), free_port(), tmp_path_factory.mktemp("minio")
    (home / "data" / "bucket").mkdir(parents=True)
    settings = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": SECRET_KEY, "HOME": str(home)}
    settings |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_DRIVE_SYNC": "off"}

    def is_ready():
        with suppress(httpx.HTTPError):
            return httpx.get(
                f"http://127.0.0.1:{port}/minio/health/cluster", trust_env=False
            ).is_success

    with running([minio, "server", home / "data", "--address", f"127.0.0.1:{port}"], env=settings):
        until(is_ready)
        yield port


@pytest.fixture
def bucket(minio_server, monkeypatch):
    """An empty prefix, whose credentials are in the environment."""
    from graphmill.runtime.bucket import Bucket

    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{minio_server}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tester")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    return Bucket(f"s3://bucket/{uuid.uuid4().hex[:8]}")


def set_policy(port, policy):
    """Give the test bucket a policy. Version 2 of S3's signatures, which MinIO takes, is one hash."""
    now, path = formatdate(usegmt=True), "/bucket?policy"
    digest = hmac.digest(SECRET_KEY.encode(), f"PUT\n\n\n{now}\n{path}".encode(), "sha1")
    headers = {"Date": now, "Authorization": f"AWS tester:{b64encode(digest).decode()}"}
    url, body = f"http://127.0.0.1:{port}{path}", json.dumps(policy)
    httpx.put(url, content=body, headers=headers, trust_env=False).raise_for_status()


def upload(bucket, folder, prefix):
    for path in (each for each in folder.rglob("*") if each.is_file()):
        bucket.upload(f"{prefix}/{path.relative_to(folder)}", path)
    return f"{bucket.address}/{prefix}"


class Proxy:
    """It passes connections on to a port. `cuts` is given the bytes so far, and says whether to drop one."""

    def __init__(self, port, cuts):
        self._listener, self._target, self._cuts = (
            socket.create_server(("127.0.0.1", 0)),
            port,
            cuts,
        )
        self.port, self.passed, self.dropped = self._listener.getsockname()[1], 0, 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = (
                    self._listener.accept()[0],
                    socket.create_connection(("127.0.0.1", self._target)),
                )
                for pair in (ends, ends[::-1]):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 14):
                self.passed += len(data)
                if self._cuts(self):
                    self.dropped += 1
                    break
                sink.sendall(data)
        for each in (source, sink):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        source.close()


def holds_secret(folder, *secrets):
    """Return the files under a folder that hold any of some secrets."""
    files = (each for each in Path(folder).rglob("*") if each.is_file())
    return [x for x in files if any(secret.encode() in x.read_bytes() for secret in secrets)]
