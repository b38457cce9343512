"""Every feature through every interface, on small real data and on large generated data.

Each time stands beside its floor, which is the least that the interface needs before any of graphmill's
own work. It ends with the worst gaps. It takes about 15 minutes on two cores, and 10 GB of disk.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from pathlib import Path
from statistics import median

import httpx
import polars as pl
from harness import GRAPHMILL, Results, arguments, one_server, print_table
from links import pairs_in
from make_tables import make_tables
from make_triples import make_triples
from relational import shop
from report import publish

import graphmill
from graphmill.cli.job_file import read_job_file
from graphmill.runtime.progress import keeping_notes

SIZES, INTERFACES = ("small", "large"), ("command", "job file", "Python", "HTTP")
USE_IMPORTS, JOB_IMPORTS = "import numba, polars", "import numba, polars, torch, prefect.flows"
REQUESTS, EXPLAINED, WORST = 30, 2000, 8


@dataclass(frozen=True)
class Job:
    engine: str
    data: Path
    settings: dict

    @property
    def words(self) -> list[str]:
        return [self.engine] if self.engine in ("quantize", "embed") else ["train", self.engine]

    @property
    def flags(self) -> list[str]:
        return [f"--{key.replace('_', '-')}={value}" for key, value in self.settings.items()]

    def write(self, path: Path) -> Path:
        keys = {"job": self.engine, "data": str(self.data.resolve())} | self.settings
        path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
        return path


def _generated(folder: Path, make: Callable[[Path], None]) -> Path:
    if not folder.exists():
        make(unfinished := folder.with_name("unfinished"))
        unfinished.rename(folder)
    return folder


def jobs(real: Path, work: Path) -> Iterator[tuple[Job, Job]]:
    """Yield each kind of job on small and on large data. The large ones train for one epoch."""
    nodes = _generated(work / "everything-nodes", partial(make_tables, nodes=500_000, width=64))
    make = partial(make_triples, entities=500_000, triples=4_000_000, urls=True)
    triples, pairs = _generated(work / "everything-triples", make), pairs_in(work, 2 * 10**6)
    one = {"epochs": 1}
    graph, out = real / "minesweeper", {"out": str(work.resolve() / "everything.parquet")}
    for engine in ("sage", "gnn", "transformer"):
        yield Job(engine, graph, {}), Job(engine, nodes, one)
    yield Job("quantize", real / "cora", {}), Job("quantize", nodes, {})
    posts = {"entity": "Users", "events": "Posts.OwnerUserId", "outcome": "count(*) > 0"}
    churn = {"entity": "customers", "events": "orders", "outcome": "count(*) = 0"}
    yield (
        Job("relational", real / "stackexchange-travel", posts | {"horizon": "91d"}),
        Job("relational", shop(work, 5), churn | {"horizon": "30d"}),
    )
    yield Job("links", real / "uci-messages", {}), Job("links", pairs, one)
    yield Job("embed", real / "uci-messages", out), Job("embed", pairs, out | one)
    yield Job("kge", real / "kinship", {}), Job("kge", triples, one)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    with keeping_notes():
        work()
    return time.perf_counter() - start


def run(*command: object) -> None:
    """Run a command as a user would, without the server that the calls from Python share."""
    environment = {x: y for x, y in os.environ.items() if x != "PREFECT_API_URL"}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")


@cache
def importing(statement: str) -> float:
    code = f"import os; os.environ['DO_NOT_TRACK'] = '1'; {statement}"
    return min(seconds(partial(run, sys.executable, "-c", code)) for _ in range(2))


@cache
def reading(data: Path) -> float:
    """Return how long polars takes to read the data's files."""
    files = [each for each in data.rglob("*") if each.is_file()]
    as_text = partial(pl.read_csv, infer_schema=False, truncate_ragged_lines=True)
    readers = [(pl.read_parquet if x.suffix == ".parquet" else as_text, x) for x in files]
    return min(seconds(lambda: [read(file) for read, file in readers]) for _ in range(2))


@contextmanager
def serving(store: Path) -> Iterator[httpx.Client]:
    command = [*GRAPHMILL, "api", "model", "--port", "0", "--store", str(store)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            port = int(re.search(rb":(\d+)", process.stdout.readline())[1])
            address = f"http://127.0.0.1:{port}"
            with httpx.Client(base_url=address, timeout=300, trust_env=False) as client:
                yield client
        finally:
            process.terminate()


Timing = tuple[str, str, float, float]
"""This is a feature, an interface, its seconds, and those of its floor."""


def time_job(job: Job, store: Path, is_first: bool) -> Iterator[Timing]:
    """Run a job in a new store through each interface. The model from Python stays in `store`.

    The `is_first` of its kind is run once beforehand, which compiles and loads its kernels.
    """
    file, feature, read = (
        job.write(store.with_name("job.toml")),
        " ".join(job.words),
        reading(job.data),
    )
    given = {"name": "model", "resources": graphmill.Resources(store=store)}
    flow = partial(
        getattr(graphmill.flows, "_".join(job.words)), **read_job_file(file).arguments | given
    )
    for _ in range(1 + is_first):
        shutil.rmtree(store, ignore_errors=True)
        taken = seconds(flow)
    yield feature, "Python", taken, read
    commands = {"command": [*job.words, job.data, *job.flags], "job file": ["run", file]}
    for interface, command in commands.items():
        shutil.rmtree(own := store.with_name("everything-command"), ignore_errors=True)
        taken = seconds(partial(run, *GRAPHMILL, *command, "--store", own))
        yield feature, interface, taken, importing(JOB_IMPORTS) + read


def _batch_uses(engine: str, out: Path, examples: dict) -> Iterator[tuple[str, str, dict]]:
    """Yield the title, the command and the arguments of each use of a model."""
    if engine == "links":
        yield "recommend", "recommend", {"out": out}
    elif engine != "kge":
        yield "predict", "predict", {"out": out}
    if engine == "sage":
        pl.read_parquet(out).select("id")[:EXPLAINED].write_csv(ids := out.with_name("ids.csv"))
        yield "predict --reasons 3 --ids", "predict", {"out": out, "reasons": 3, "ids": ids}
    if engine == "relational":
        yield "predict --reasons 3", "predict", {"out": out, "reasons": 3}
        yield "export --features", "export", {"out": out, "features": True}
    else:
        yield "export", "export", {"out": out}
    for route in ("explain", "similar", "query"):
        if body := examples.get(route):
            yield route, route, body
    yield "pack", "pack", {"out": out.with_suffix(".zip")}


def time_uses(job: Job, store: Path) -> Iterator[Timing]:
    with serving(store) as client:
        examples = client.get("/examples").json()["model"]
        floor = median(seconds(partial(client.get, "/health")) for _ in range(REQUESTS))
        for route, body in examples.items():
            post = partial(client.post, f"/models/model/{route}", json=body)
            post().raise_for_status()
            count = 3 if route in ("explain", "similar") else REQUESTS
            yield (
                f"{route}, {job.engine}",
                "HTTP",
                median(seconds(post) for _ in range(count)),
                floor,
            )
    model, read = graphmill.load_model("model", store), reading(job.data)
    for title, name, given in _batch_uses(job.engine, store.with_name("out.parquet"), examples):
        flags = [f"--{x}" if y is True else f"--{x}={y}" for x, y in given.items()]
        call, feature = partial(getattr(model, name), **given), f"{title}, {job.engine}"
        yield feature, "Python", seconds(call), read
        taken = seconds(partial(run, *GRAPHMILL, name, "model", *flags, "--store", store))
        yield feature, "command", taken, importing(USE_IMPORTS) + read
    for title, command in _other_commands(job, store).items():
        taken = seconds(partial(run, *GRAPHMILL, *command))
        yield title, "command", taken, importing(USE_IMPORTS) + read


def _other_commands(job: Job, store: Path) -> dict[str, tuple]:
    if job.engine == "sage":
        shutil.rmtree(new := store.with_name("everything-command"))
        return {"ingest": ("ingest", job.data, "--store", new)}
    if job.engine != "relational":
        return {}
    return {
        "schema": ("schema", job.data),
        "monitor": ("monitor", "model", "--data", job.data, "--store", store),
        "models show": ("models", "show", "model", "--store", store),
        "store verify": ("store", "verify", "--store", store),
    }


def _cell(timings: list[tuple[float, float] | None]) -> str:
    def shown(taken: float, floor: float) -> str:
        text = (
            f"{1000 * taken:.2g} ms"
            if taken < 0.0995
            else f"{taken:.2g} s"
            if taken < 99
            else f"{taken:.0f} s"
        )
        return f"{text} ({taken / floor:.0f})"

    return " / ".join(shown(*each) for each in timings if each)


def show(results: dict) -> None:
    features = dict.fromkeys(key.split("|")[0] for key in results)
    rows = [
        [
            f"`{x}`".replace(", ", "`, `"),
            *(_cell([results.get(f"{x}|{y}|{size}") for size in SIZES]) for y in INTERFACES),
        ]
        for x in features
    ]
    publish("everything", ("feature", *INTERFACES), rows)
    gaps = sorted(results.items(), key=lambda each: each[1][1] - each[1][0])[:WORST]
    print_table(
        ("the worst gaps", "seconds above the floor"),
        [(x.replace("|", ", "), f"{a - b:.1f}") for x, (a, b) in gaps],
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("data", type=Path, help="has a folder for each real dataset")
    parser.add_argument(
        "--engines", nargs="*", help="time these again, and keep the others' figures"
    )
    args = parser.parse_args()
    saved, store = args.work / "everything.json", args.work / "everything-store"
    earlier = json.loads(saved.read_text()) if args.engines and saved.exists() else {}
    results = Results(saved)
    results.update(earlier)
    with one_server(args.work / "everything-server"):
        for pair in jobs(args.data, args.work):
            for size, job in zip(SIZES, pair, strict=True):
                if args.engines and job.engine not in args.engines:
                    continue
                uses = time_uses(job, store) if job.words[0] == "train" else ()
                for feature, interface, *figures in chain(
                    time_job(job, store, size == "small"), uses
                ):
                    results[f"{feature}|{interface}|{size}"] = figures
    show(results)


if __name__ == "__main__":
    main()
