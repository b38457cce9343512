"""For each command, the examples that its help begins with, and the flags that most people need."""

from typing import NamedTuple


class Topic(NamedTuple):
    examples: str
    flags: str = ""
    """These are the only flags that `--help` shows, beside `--store` and `--json`."""


_JOB = "name memory predictions warm-start"
_NODES = f"nodes edges label-column time-column ignore-columns epochs tune {_JOB}"
_JOB_FILE = """
A job file's keys are its command's flags, with _ for -. This is shop.toml:
  job = "relational"
  data = "data/shop"
  entity = "customers"
  outcome = "count(*) = 0"
  horizon = "30d"
  schedule = "0 4 * * *"    # cron's five fields: every night at 4:00
  predictions = "churn.csv"
"""
_REQUEST = """
It prints the address of a page that lists its routes. In another terminal:
  curl localhost:8000/models/books/recommend --json '{"ids": ["r404"], "top": 3}'
  curl localhost:8000/models/books/recommend \\
    --json '{"ids": ["visitor"], "edges": [{"user": "visitor", "item": "b0"}]}'
  curl localhost:8000/models/shop/predict --json '{"ids": [5]}'
"""

TOPICS = {
    "": Topic("graphmill demo\ngraphmill train relational YOUR/FILES"),
    "train": Topic("graphmill train relational data/shop\ngraphmill train links data/books"),
    "train relational": Topic(
        "graphmill train relational data/shop    # proposes questions that suit the data\n"
        "graphmill train relational data/shop --entity customers --outcome 'count(*) = 0' --horizon 30d\n"
        "graphmill train relational data/payments/payments.csv --label-column is_fraud",
        f"entity outcome horizon events active where label-column labels schema backtest {_JOB}",
    ),
    "train links": Topic(
        "graphmill train links data/books",
        f"source-column target-column time-column order-column users items horizon top {_JOB}",
    ),
    "train sage": Topic("graphmill train sage data/papers --memory 2GiB", _NODES),
    "train gnn": Topic("graphmill train gnn data/papers --network gat", f"network {_NODES}"),
    "train transformer": Topic("graphmill train transformer data/papers", f"model {_NODES}"),
    "train kge": Topic(
        "graphmill train kge data/facts.tsv", f"model width epochs entities time-column {_JOB}"
    ),
    "embed": Topic(
        "graphmill embed data/papers --out vectors.parquet",
        "out width source-column target-column name memory",
    ),
    "quantize": Topic("graphmill quantize data/papers --ratio 16", "ratio decode name memory"),
    "run": Topic(f"graphmill run shop.toml\n{_JOB_FILE}", "data memory"),
    "serve": Topic(f"graphmill serve shop.toml\n{_JOB_FILE}", "port"),
    "api": Topic(f"graphmill api books shop --port 8000\n{_REQUEST}", "port host memory"),
    "predict": Topic(
        "graphmill predict shop --out churn.csv --reasons 3",
        "out table data ids reasons interval probabilities pairs memory",
    ),
    "recommend": Topic(
        "graphmill recommend books --top 5 --out lists.csv",
        "out table top data ids candidates where reasons memory",
    ),
    "explain": Topic("graphmill explain shop --id 5", "id top data"),
    "similar": Topic("graphmill similar books --id b35", "id top kind"),
    "export": Topic("graphmill export papers --out vectors.parquet", "out table data features"),
    "query": Topic(
        "graphmill query facts --relation about --object biology",
        "subject relation object top kind exclude-known queries out",
    ),
    "monitor": Topic("graphmill monitor shop", "data"),
    "pack": Topic("graphmill pack shop --out shop.zip", "out"),
    "ingest": Topic("graphmill ingest data/papers", "nodes edges schema separator encoding memory"),
    "schema": Topic("graphmill schema data/shop > schema.toml", "schema entity"),
    "demo": Topic("graphmill demo", "memory"),
    "samples": Topic("graphmill samples"),
    "doctor": Topic("graphmill doctor"),
    "models": Topic("graphmill models ls"),
    "models ls": Topic("graphmill models ls shop"),
    "models show": Topic("graphmill models show shop@2"),
    "models promote": Topic("graphmill models promote shop@1 --pin"),
    "store": Topic("graphmill store ls"),
    "store ls": Topic("graphmill store ls"),
    "store verify": Topic("graphmill store verify --repair"),
    "store gc": Topic("graphmill store gc --keep 5 --dry-run"),
}
