"""Makes hosts on this machine, each with a network and a folder of its own, and runs Ray and MinIO there.

It needs root, for Linux's namespaces. Nothing is added to the machine's own network.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

HEAD, SECRET = "10.77.0.1", "secret-key-of-the-hosts"
RAY, BUCKET = f"{HEAD}:6379", "s3://bucket"
CREDENTIALS = {
    "AWS_ENDPOINT_URL": f"http://{HEAD}:9000",
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": SECRET,
}
MINIO = Path(__file__).parents[1] / ".servers/bin/minio"


def why_not() -> str | None:
    """Say what this machine lacks for making hosts, if anything."""
    if not (MINIO.exists() or shutil.which("minio")):
        return "needs minio: run `make servers`"
    can = (
        shutil.which("ip")
        and not subprocess.run(["unshare", "-nm", "true"], check=False).returncode
    )
    return (
        None if can and os.geteuid() == 0 else "needs root and iproute2, to make network namespaces"
    )


def _ip(*words: object) -> None:
    subprocess.run(["ip", *map(str, words)], check=True)


def wait_for(condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.1)


class Hosts:
    """Host 0 has the bridge, the bucket, Ray's head and the jobs. The others have a core each for workers.

    Each sees its own `folder(host)` as `home`. Only a job's own process is given the credentials.
    """

    def __init__(self, root: Path) -> None:
        self.root, self.home, self.count = root, root / "home", 0
        self._processes: list[subprocess.Popen] = []
        self.home.mkdir()

    def _name(self, host: int) -> str:
        return f"{self.root.name}-{host}"

    def folder(self, host: int) -> Path:
        return self.root / f"host-{host}"

    def line(self, host: int, *command: object, **variables: str) -> list[str]:
        """Return the command line that runs a command on a host."""
        own = {
            "HOME": self.home,
            "XDG_CACHE_HOME": self.home / "cache",
            "RAY_AUTH_MODE": "disabled",
        }
        own |= {"RAY_USAGE_STATS_ENABLED": 0, "PREFECT_HOME": self.home / "prefect", **variables}
        mounted = "sh", "-c", 'mount --bind "$0" "$1" && cd "$1" && shift && exec "$@"'
        inside = "ip", "netns", "exec", self._name(host), *mounted, self.folder(host), self.home
        return [*map(str, (*inside, "env", *(f"{x}={y}" for x, y in own.items()), *command))]

    def _start(self, host: int, *command: object, **variables: str) -> None:
        with (self.folder(host) / "servers.log").open("a") as log:
            line = self.line(host, *command, **variables)
            self._processes.append(subprocess.Popen(line, stdout=log, stderr=log))

    def start_ray(self, host: int, **variables: str) -> None:
        """Start a host's Ray node, and wait until it has joined."""
        role = [
            "--head",
            "--include-dashboard=false",
            f"--temp-dir={self.home}/ray",
            "--num-cpus=0",
        ]
        role = [f"--address={RAY}", "--num-cpus=1"] if host else role
        ray = (
            sys.executable,
            "-m",
            "ray.scripts.scripts",
            "start",
            "--disable-usage-stats",
            "--block",
        )
        own = f"--node-ip-address=10.77.0.{host + 1}", f"--object-store-memory={1 << 29}"
        (log := self.folder(host) / "servers.log").write_text("")
        self._start(host, *ray, *role, *own, **variables)
        wait_for(lambda: "Ray runtime started" in log.read_text())

    def add(self) -> int:
        host, name = self.count, self._name(self.count)
        self.folder(host).mkdir()
        _ip("netns", "add", name)
        self.count += 1
        if host:
            port = f"port{host}"
            _ip(
                "-n",
                name,
                "link",
                "add",
                "net",
                "type",
                "veth",
                "peer",
                port,
                "netns",
                self._name(0),
            )
            _ip("-n", self._name(0), "link", "set", port, "master", "net", "up")
        else:
            _ip("-n", name, "link", "add", "net", "address", "02:00:00:00:00:01", "type", "bridge")
        _ip("-n", name, "address", "add", f"10.77.0.{host + 1}/24", "dev", "net")
        for link in ("lo", "net"):
            _ip("-n", name, "link", "set", link, "up")
        return host

    def start_bucket(self) -> None:
        (self.folder(0) / "minio" / "bucket").mkdir(parents=True)
        settings = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": SECRET}
        settings |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_DRIVE_SYNC": "off"}
        minio = MINIO if MINIO.exists() else "minio"
        self._start(0, minio, "server", "minio", "--address", f"{HEAD}:9000", **settings)

    def plug(self, host: int, is_in: bool) -> None:
        """Connect a host to the others, or have all its packets dropped without a word."""
        state = ("master", "net") if is_in else ("nomaster",)
        _ip("-n", self._name(0), "link", "set", f"port{host}", *state)

    def processes(self, host: int) -> list[psutil.Process]:
        line = ["ip", "netns", "pids", self._name(host)]
        numbers = subprocess.run(line, capture_output=True, text=True, check=True).stdout.split()
        return [each for each in psutil.process_iter(["cmdline"]) if str(each.pid) in numbers]

    def stop(self, host: int) -> None:
        numbers = [str(each.pid) for each in self.processes(host)]
        subprocess.run(["kill", "-9", *numbers], capture_output=True, check=False)

    def begin(self, *arguments: object) -> subprocess.Popen:
        """Start a command of graphmill's on host 0."""
        line = self.line(0, sys.executable, "-m", "graphmill", *arguments, **CREDENTIALS)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._processes.append(subprocess.Popen(line, text=True, **pipes))
        return self._processes[-1]

    def run(self, *arguments: object) -> dict:
        """Run a command, which must succeed, and return what it prints with `--json`."""
        out, errors = (process := self.begin(*arguments, "--json")).communicate()
        assert process.returncode == 0, errors
        return json.loads(out)

    def close(self) -> None:
        for host in range(self.count):
            self.stop(host)
            _ip("netns", "delete", self._name(host))
        for process in self._processes:
            process.communicate()


@contextmanager
def cluster_of(workers: int) -> Iterator[Hosts]:
    # The path is short, since Ray's sockets lie within it.
    with tempfile.TemporaryDirectory(prefix="gm", ignore_cleanup_errors=True) as root:
        hosts = Hosts(Path(root))
        try:
            for _ in range(1 + workers):
                hosts.start_ray(hosts.add())
            hosts.start_bucket()
            yield hosts
        finally:
            hosts.close()
