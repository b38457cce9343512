"""Questions about real databases, and their exports as they would have been on two past dates."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import duckdb
from peers.relational_by_hand import Question, label_examples


@dataclass(frozen=True)
class Task:
    tables: dict[str, str]
    """The query that reads each table."""
    times: dict[str, str]
    """The column by which a table is cut, if it is."""
    entity: str
    events: str
    outcome: str
    by_hand: Question
    cutoffs: tuple[str, ...]

    @property
    def flags(self) -> list[str]:
        spans = "--horizon", f"{self.by_hand.horizon}d", "--active", f"{self.by_hand.active}d"
        return ["--entity", self.entity, "--events", self.events, "--outcome", self.outcome, *spans]


SPEND = "coalesce(sum(amount), 0)"
STACK_COLUMNS = {
    "Users": "Id, CreationDate",
    "Posts": "Id, CreationDate, OwnerUserId, ParentId, PostTypeId",
    "Comments": "Id, CreationDate, PostId, UserId",
    "Votes": "Id, CreationDate, PostId, VoteTypeId",
    "Badges": "Id, Date, Class, Name, UserId",
}
"""The dump's other columns were filled in later, so an export of an earlier date cannot have them."""
RETAIL_EVENTS = """
    SELECT CAST(CustomerID AS INT) AS id, InvoiceDate AS time, Quantity * UnitPrice AS amount,
        StockCode AS product, InvoiceNo AS invoice
    FROM invoice_lines WHERE Quantity > 0 AND CustomerID IS NOT NULL"""
CDNOW_EVENTS = """
    SELECT customer_id AS id, CAST(date AS TIMESTAMP) AS time, dollar_value AS amount,
        number_of_cds AS discs
    FROM purchases"""
JOURNEY_EVENTS = """
    SELECT household_id AS id, min(transaction_timestamp) AS time, sum(sales_value) AS amount,
        count(*) AS lines, min(store_id) AS store
    FROM transactions GROUP BY basket_id, household_id"""
STACK_EVENTS = """
    WITH written AS (
        SELECT OwnerUserId AS id, CreationDate AS time, 1 AS is_post,
            CAST(PostTypeId = 2 AS INT) AS is_answer, ifnull(ParentId, Posts.Id) AS thread
        FROM Posts
        UNION ALL SELECT UserId, CreationDate, 0, 0, PostId FROM Comments)
    FROM written SEMI JOIN Users ON Users.Id = written.id AND Users.CreationDate <= written.time
    WHERE id > 0"""


def real_tasks(data: Path, journey: Path | None) -> dict[str, Task]:
    def text(name: str) -> str:
        return f"FROM read_csv('{data / name}.csv.gz', sample_size = -1)"

    spend = Task(
        {"invoice_lines": text("online-retail/invoice_lines")},
        {"invoice_lines": "InvoiceDate"},
        "CustomerID",
        "invoice_lines",
        "sum(Quantity * UnitPrice) FILTER (WHERE Quantity > 0)",
        Question(RETAIL_EVENTS, SPEND, "tweedie", 60, 180, ["amount"], ["product", "invoice"]),
        cutoffs=("2011-08-11", "2011-10-10"),
    )
    churn = replace(
        spend,
        outcome="count(*) FILTER (WHERE Quantity > 0) = 0",
        by_hand=replace(spend.by_hand, label="count(time) = 0", objective="binary"),
    )
    day = "CAST(strptime(CAST(date AS TEXT), '%Y%m%d') AS DATE) AS date"
    cdnow = Task(
        {"purchases": f"SELECT * REPLACE ({day}) {text('cdnow/purchases')}"},
        {"purchases": "date"},
        "customer_id",
        "purchases",
        "count(*)",
        Question(CDNOW_EVENTS, "count(time)", "poisson", 91, 540, ["amount", "discs"], []),
        cutoffs=("1997-12-31", "1998-04-01"),
    )
    moment = "CAST(transaction_timestamp AS TIMESTAMP) AS transaction_timestamp"
    households = Task(
        {
            "transactions": f"SELECT * REPLACE ({moment}) FROM '{journey}/transactions.parquet'",
            "products": f"FROM '{journey}/products.parquet'",
        },
        {"transactions": "transaction_timestamp"},
        "household_id",
        "transactions",
        "sum(sales_value)",
        Question(JOURNEY_EVENTS, SPEND, "l2", 28, 365, ["amount", "lines"], ["store"]),
        cutoffs=("2017-11-06", "2017-12-04"),
    )
    posted = "coalesce(sum(is_post), 0) > 0"
    stack = Task(
        {x: f"SELECT {y} {text(f'stackexchange-travel/{x}')}" for x, y in STACK_COLUMNS.items()},
        dict.fromkeys(STACK_COLUMNS, "CreationDate") | {"Badges": "Date"},
        "Users",
        "Posts",
        "count(*) > 0",
        Question(STACK_EVENTS, posted, "binary", 91, 365, ["is_post", "is_answer"], ["thread"]),
        cutoffs=("2017-02-25", "2017-05-27"),
    )
    return {
        "retail-churn": churn,
        "retail-spend": spend,
        "cdnow-purchases": cdnow,
        "journey-spend": households,
        "stack-posts": stack,
    }


def write_exports(task: Task, work: Path) -> list[Path]:
    """Give each cutoff a folder with the tables until then, who is asked about, and the truth."""
    folders = [work / cutoff for cutoff in task.cutoffs]
    with duckdb.connect() as db:
        for name, query in task.tables.items():
            db.execute(f"CREATE TABLE {name} AS {query}")
        db.execute(f"CREATE TABLE events AS {task.by_hand.events}")
        for cutoff, folder in zip(task.cutoffs, folders, strict=True):
            (folder / "export").mkdir(parents=True, exist_ok=True)
            for name in task.tables:
                rows = db.table(name)
                if name in task.times:
                    rows = rows.filter(f"{task.times[name]} < '{cutoff}'")
                rows.write_parquet(str(folder / "export" / f"{name}.parquet"))
            label_examples(db, task.by_hand, cutoff, earlier=0)
            truth = db.sql("SELECT id, cutoff AS time, label FROM examples ORDER BY id")
            truth.write_parquet(str(folder / "truth.parquet"))
            truth.select("id", "time").write_parquet(str(folder / "ids.parquet"))
            (folder / "question.json").write_text(json.dumps(asdict(task.by_hand)))
    return folders
