"""A small random database with every kind of link, and its features worked out in plain SQL."""

from collections import defaultdict
from itertools import groupby

import duckdb
import numpy as np
import polars as pl
from databases import day, read_database, save, whole_snapshot

from graphmill.engines.relational.features.facts import LABELS, leaves
from graphmill.families.relational.candidates import candidates_of
from graphmill.graph.snapshot import DAY, NEVER
from graphmill.ingest.database.masks import masks_of
from graphmill.ingest.database.questions.formula import category_codes
from graphmill.sampling.temporal.paths import fit_view

START, DAYS, HOUR, LONG_AGO = int(np.datetime64(day(0), "ms").astype(int)), 120, DAY // 24, -(2**60)
SIZES = {"regions": 4, "products": 9, "customers": 14, "refunds": 50, "orders": 160}
SIZES |= {"lines": 220, "tags": 30, "news": 120, "reviews": 150}
LINKS = defaultdict(
    dict,
    customers={"region": "regions"},
    orders={"customer": "customers", "product": "products", "refund": "refunds"},
    lines={"sale": "orders"},
    tags={"customer": "customers"},
    news={"region": "regions"},
    reviews={"product": "products"},
)
ALL_LINKS = {link for each in LINKS.values() for link in each}
KINDS = ["a", "b", "c"]
CODES = dict(zip(category_codes(pl.Series(KINDS)), KINDS, strict=True))


def planned(database, snapshot, has_labels=False):
    masks = masks_of(database.record.facts["schema"], False)
    view = fit_view(snapshot, database.source.entity, NEVER, (), 3, (3, 2), masks)[0]
    return snapshot, view, *candidates_of(database, snapshot, view, {"timed": True}, has_labels)


class Market:
    """Each table has an `id`, a number `x` and a category `kind`. Some have a time `t` or a date `done`.

    Times are milliseconds. They often tie, with each other and with the examples' cutoffs.
    """

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.grains = {name: [6 * HOUR, DAY][random.integers(2)] for name in SIZES}
        self.grains["orders"] = [6 * HOUR, DAY][seed % 2]
        for name in ("regions", "tags", ["customers", "products"][seed // 2 % 2]):
            self.grains[name] = None
        self.gates = defaultdict(dict, customers={"late": "done"}, products={"late": "done"})
        self.gates["orders"] = {"late": "done", "slow": "3d"}
        self.rows = {x: [self.row(x, key) for key in range(SIZES[x])] for x in SIZES}

    def moment(self, grain, earliest=START, days=DAYS):
        """Nothing happens in the days from 40 to 80."""
        while True:
            time = START + grain * int(self.random.integers(days * DAY // grain))
            if time >= earliest and not 40 <= (time - START) // DAY < 80:
                return time

    def row(self, name, key, earliest=START):
        random, is_old = self.random, earliest == START

        def sometimes(value):
            return None if random.random() < 0.1 else value

        row = {"id": key, "kind": sometimes(str(random.choice(KINDS)))}
        row |= {x: sometimes(int(random.integers(-20, 400)) / 4) for x in ("x", *self.gates[name])}
        if grain := self.grains[name]:
            is_early = is_old and name in ("customers", "products") and random.random() < 0.8
            time = self.moment(grain, earliest, 5 if is_early else DAYS)
            row["t"] = sometimes(time) if is_old else time
            if is_old and key in (1, 2, 3):  # or else a lone last row would be taken for a stray
                row["t"] = self.moment(grain, START + (DAYS - 5) * DAY)
        if self.gates[name]:
            row["done"] = sometimes(self.moment(6 * HOUR, earliest))
        for link, to in LINKS[name].items():  # row 0 is a hub, and the last id dangles
            row[link] = sometimes(int(random.integers(SIZES[to] + 1) * (random.random() < 0.7)))
        return row

    def frame(self, name):
        return pl.DataFrame(self.rows[name], infer_schema_length=None)

    def read(self, store, folder, **question):
        text, tables = "", {}
        for name in SIZES:
            kinds = {"x": "number", "kind": "category"} | dict.fromkeys(self.gates[name], "number")
            kinds |= {"done": "date"} if self.gates[name] else {}
            time = "'t'" if self.grains[name] else "false"
            text += f"[tables.{name}]\nkey = 'id'\ntime = {time}\n"
            parts = {"kinds": kinds, "links": LINKS[name], "known_after": self.gates[name]}
            for title, part in parts.items():
                text += f"{title} = {{ {', '.join(f'{x} = {y!r}' for x, y in part.items())} }}\n"
            dates = pl.selectors.by_name("t", "done", require_all=False)
            tables[name] = self.frame(name).with_columns(dates.cast(pl.Datetime("ms")))
        database = read_database(store, save(folder, tables, text, "parquet"), **question)
        return database, whole_snapshot(store, database)

    def planned(self, store, folder, has_labels=False, **question):
        """Return the snapshot, the view, all the features that a job would try, and their roles."""
        database, snapshot = self.read(store, folder, **question)
        return planned(database, snapshot, has_labels)

    def examples(self, entity, count):
        """Return rows and cutoffs. Many are at the very time of an order, or of the row's own date."""
        rows = self.random.integers(SIZES[entity], size=count) * (np.arange(count) % 4 > 0)
        times = [self.moment(6 * HOUR) + 20 * DAY * (i % 3 == 0) for i in range(count)]
        for i in range(0, count, 5):
            times[i] = self.rows[entity][rows[i]]["done"] or times[i]
        return rows, np.array(times)

    def rewrite_future(self, cutoff, spared):
        """Change, delete and add rows and late cells from `cutoff` on. The `spared` rows keep their cells."""
        for name, rows in self.rows.items():
            kept = []
            for row in rows:
                other = self.row(name, row["id"], cutoff)
                if (row.get("t") or LONG_AGO) >= cutoff and (name, row["id"]) not in spared:
                    kept += [other] if self.random.random() < 0.6 else []
                    continue
                for column, gate in self.gates[name].items():
                    since = row.get("done" if gate == "done" else "t")
                    if since is None or since + 3 * DAY * (gate == "3d") >= cutoff:
                        row = row | {column: other[column]}
                is_to_come = "done" in row and (row["done"] or cutoff) >= cutoff
                kept.append(row | ({"done": other["done"]} if is_to_come else {}))
            for key in range(SIZES[name], SIZES[name] + 8 * bool(self.grains[name])):
                kept.insert(self.random.integers(len(kept) + 1), self.row(name, key, cutoff))
            self.rows[name] = kept


_STATISTICS = {
    "count": "count({v}) {rows}",
    "sum": "coalesce(sum({v}) {rows}, 0)",
    "mean": "avg({v}) {rows}",
    "spread": "stddev_pop({v}) {rows}",
    "trend": "if(var_pop(known / 864e5) {rows} > 1e-4, regr_slope({v}, known / 864e5) {rows}, NULL)",
    "least": "min({v}) {rows}",
    "most": "max({v}) {rows}",
    "last": "arg_min({v}, back) {rows}",
    "newest": "min(cutoff - known) {rows} / 864e5",
    "oldest": "max(cutoff - known) {rows} / 864e5",
    "distinct": "count(DISTINCT {v}) {rows}",
}


def as_sql(formula, leaf):
    operation, *parts = formula
    if operation == "value":
        return f"({'NULL' if parts[0] is None else parts[0]})::FLOAT"
    if operation in ("number", "is", "filled", "codes", "days", "gap", "feature", "clock"):
        return leaf(*formula)
    parts = [as_sql(each, leaf) for each in parts]
    if operation in ("+", "-", "*", "/"):
        parts[1] = f"nullif({parts[1]}, 0)" if operation == "/" else parts[1]
        return f"({f' {operation} '.join(parts)})"
    if operation in ("=", "<", "<="):
        return f"({parts[0]} {operation} {parts[1]})::FLOAT"
    if operation in ("and", "or"):
        return f"({f' {operation} '.join(f'{each} <> 0' for each in parts)})::FLOAT"
    forms = {"not": "({} = 0)::FLOAT", "null": "({} IS NULL)::FLOAT", "if": "if({} <> 0, {}, {})"}
    if operation in forms:
        return forms[operation].format(*parts)
    return f"{operation}({', '.join(parts)})"


class Reference:
    """Works out features in DuckDB. A row's `known` is the first cutoff that may see it."""

    def __init__(self, market, entity, rows, times, labels=None):
        self.market, self.entity = market, entity
        self.sql = duckdb.connect(config={"threads": 1})
        examples = pl.DataFrame({"n": rows, "cutoff": times}).with_row_index("example")
        self.store("examples", examples)
        for name, grain in market.grains.items():
            frame = market.frame(name).with_row_index("n")
            frame = frame if grain else frame.with_columns(t=pl.lit(None, pl.Int64))
            known = (pl.col("t") + (DAY if grain == DAY else 1)).fill_null(LONG_AGO)
            self.store(name, frame.with_columns(known=known))
        if labels:
            frame = pl.DataFrame(dict(zip(("owner", "known", "label"), labels, strict=True)))
            self.store("labels", frame.with_row_index("n").with_columns(t=pl.col("known") - 1))

    def store(self, name, frame):
        self.sql.from_arrow(frame.to_arrow()).create(name)

    def opening(self, table, alias, column, delay=0):
        """A moment is known once it has passed. At midnight, or in a table of dates, its day must be over."""
        last = f"({alias}.{column or 't'} + {delay})"
        if self.market.grains[table] == DAY:
            return f"(({last} // {DAY} + 1) * {DAY})"
        return f"({last} + if({last} % {DAY} = 0 AND {bool(column or delay)}, {DAY}, 1))"

    def cell(self, table, alias, column, moment):
        if not (gate := self.market.gates[table].get(column)):
            return f"{alias}.{column}"
        since = {"done": ("done",), "3d": ("", 3 * DAY), "0s": ("",)}[gate]
        return f"if({self.opening(table, alias, *since)} <= {moment}, {alias}.{column}, NULL)"

    def reader(self, start, moment, joins):
        """Return a function that gives the SQL of a cell of the row `r`, and adds to the `joins`."""

        def leaf(operation, links=(), column="", code=0):
            if operation == "gap":
                return f"gap{links}"
            if operation == "clock":
                assert links == "weekday"
                return "isodow(epoch_ms(cutoff))"
            table, alias = start, "r"
            for link in (*links, *[column] * (operation != "number" and column in ALL_LINKS)):
                source, alias, table = f"{alias}.{link}", f"{alias}_{link}", LINKS[table][link]
                joins[alias] = (
                    f"LEFT JOIN {table} {alias} ON {alias}.id = {source} AND {alias}.known <= {moment}"
                )
            value = self.cell(table, alias, "id" if column in ALL_LINKS else column or "t", moment)
            if operation == "days":
                is_over = f"{self.opening(table, alias, column)} <= {moment}" if column else "true"
                return f"if({is_over}, ({moment} - {value}) / 864e5, NULL)::FLOAT"
            if operation == "is":
                return f"({value} = '{CODES[code]}')::FLOAT"
            return f"if({value} IS NULL, NULL, 1)" if operation == "filled" else value

        return leaf

    @staticmethod
    def listed(table, link):
        if table == LABELS:
            return "labels r ON r.owner = p.n"
        return f"{table} r ON r.{link} = p.id"

    def is_event(self, table):
        return "r.t IS NOT NULL" if self.market.grains.get(table) else "true"

    def reached(self, route):
        """Return the table and the query of the one row that a route leads to from each example."""
        table = self.entity
        query = f"""SELECT example, cutoff, r.* FROM examples p
            LEFT JOIN {table} r ON r.n = p.n AND coalesce(r.t <= cutoff, true)"""
        for kind, name, link in route:
            table = LINKS[name][link] if kind == "join" else name
            on = (
                f"r.id = p.{link}"
                if kind == "join"
                else f"r.{link} = p.id AND {self.is_event(name)}"
            )
            query = f"""SELECT example, cutoff, r.* FROM ({query}) p
                LEFT JOIN {table} r ON {on} AND r.known <= cutoff
                QUALIFY row_number() OVER (PARTITION BY example ORDER BY r.t DESC, r.n DESC) = 1"""
        return table, query

    def values(self, route, features):
        (table, query), joins = self.reached(route), {}
        columns = ", ".join(
            as_sql(x.formula, self.reader(table, "cutoff", joins)) for x in features
        )
        return f"SELECT {columns} FROM ({query}) r {' '.join(joins.values())} ORDER BY example"

    def rows_of(self, history):
        """Return the query of the rows that each example sees of a history, with `place` from the oldest."""
        (_, table, link), *second = lists = [x for x in history.route if x.kind == "list"]
        owners, block = self.reached(history.route[: -len(lists)])[1], history.block
        query = f"""SELECT example, cutoff, r.*, count(*) OVER (PARTITION BY example) AS length,
                row_number() OVER (PARTITION BY example ORDER BY r.t, r.n) AS place
            FROM ({owners}) p JOIN {self.listed(table, link)}
            WHERE r.known <= cutoff AND {self.is_event(table)}
            QUALIFY place > greatest(length // {block} - 1, 0) * {block}"""
        for _, table, link in second:
            oldest = f"""SELECT * FROM {table} r WHERE {self.is_event(table)}
                QUALIFY row_number() OVER (PARTITION BY {link} ORDER BY t, n) <= {block}"""
            known = "greatest(p.known, r.known)"
            query = f"""SELECT example, cutoff, length, r.* REPLACE ({known} AS known),
                    row_number() OVER (PARTITION BY example ORDER BY {known}, p.place, r.t, r.n) AS place
                FROM ({query}) p JOIN ({oldest}) r ON r.{link} = p.id WHERE {known} <= cutoff"""
        if history.gate:
            opening = self.opening(table, "r", *history.gate)
            query = f"""SELECT * REPLACE (greatest(known, {opening}) AS known)
                FROM ({query}) r WHERE {opening} <= cutoff"""
        return table, query

    def summaries(self, history, features):
        (table, query), joins = self.rows_of(history), {}
        units = {unit for each in features for _, unit in leaves(each.formula, "gap")}
        order, gaps = "PARTITION BY example ORDER BY known, place", ""
        for unit in units:
            is_first = f"row_number() OVER (PARTITION BY example, (known - 1) // {unit} ORDER BY place) = 1"
            query = f"SELECT *, if({is_first}, known, NULL) AS began{unit} FROM ({query})"
            before = (
                f"max(began{unit}) OVER ({order} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
            )
            gaps += f", ((began{unit} - coalesce({before}, known)) / 864e5)::FLOAT AS gap{unit}"
        back = "row_number() OVER (PARTITION BY example ORDER BY known DESC, place DESC)"
        query = f"SELECT *, {back} AS back {gaps} FROM ({query})"
        names = {x: f"v{at}" for at, x in enumerate(dict.fromkeys(x.formula for x in features))}
        leaf = self.reader(table, "r.known", joins)
        cells = ", ".join(f"{as_sql(formula, leaf)} AS {name}" for formula, name in names.items())
        query = f"SELECT example, length, back, r.known, {cells} FROM ({query}) r "
        query, columns = query + " ".join(joins.values()), []
        for each in features:
            (start, end), name = each.window, names[each.formula]
            since = f"back <= {-start}" if start < 0 else f"known > cutoff - {start}"
            rows = f"FILTER ({name} IS NOT NULL AND {since} AND known <= cutoff - {end})"
            decayed = f"coalesce(sum({name} * 0.5 ** ((cutoff - known) / {start})), 0)"
            statistics = _STATISTICS | {"length": "coalesce(max(length), 0)", "decayed": decayed}
            columns.append(statistics[each.statistic].format(v=name, rows=rows))
        return f"""SELECT {", ".join(columns)} FROM examples LEFT JOIN ({query}) USING (example)
            GROUP BY example ORDER BY example"""

    def of(self, features):
        found, names = {}, {each.name: f"f{at}" for at, each in enumerate(features)}

        def fetch(query, some):
            rows = np.array(self.sql.sql(query).fetchall(), float).astype(np.float32)
            found.update({names[x.name]: y for x, y in zip(some, rows.T, strict=True)})

        plain = sorted(
            (x for x in features if x.statistic != "derived"), key=lambda x: str(x.history)
        )
        for history, group in groupby(plain, lambda each: each.history):
            some = list(group)
            is_list = some[0].statistic != "value"
            fetch(
                self.summaries(history, some) if is_list else self.values(history.route, some), some
            )
        if derived := [each for each in features if each.statistic == "derived"]:
            self.store("plain", pl.DataFrame(found).fill_nan(None))
            columns = (
                f"{as_sql(x.formula, lambda _, name: names[name])} AS {names[x.name]}"
                for x in derived
            )
            fetch(f"SELECT {', '.join(columns)} FROM plain", derived)
        return np.column_stack([found[name] for name in names.values()])
