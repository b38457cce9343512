"""A lending library whose future is known, and its export as it would look on any day.

Each honest column says something of the future. Each late one holds its value as of the export.
"""

import numpy as np
import polars as pl
from databases import day, save

DAYS = 600
LAPSE = {"entity": "readers", "outcome": "count(*) = 0", "events": "loans", "horizon": "30d"}
LATE = {
    "readers": ["loan_tally", "fees_so_far", "standing", "seen", "mood", "newest_loan", "remark"],
    "loans": ["fate", "touched", "tally_of_reader"],
}
HONEST = {"readers": ["appetite", "contract", "age"], "loans": ["fee", "returned", "wear"]}


def moments(days):
    milliseconds = pl.Series(np.asarray(days, float) * 86_400).fill_nan(None).cast(pl.Int64) * 1000
    return (milliseconds + int(np.datetime64(day(0), "ms").astype(int))).cast(pl.Datetime("ms"))


class Library:
    def __init__(self, seed=0, readers=700, one_cohort=False):
        random, self.count = np.random.default_rng(seed), readers
        self.joined = np.sort(random.uniform(0, 20 if one_cohort else DAYS, readers))
        self.appetite, self.age = random.normal(size=readers), random.integers(16, 90, readers)
        self.contract = random.random(readers) < 0.5
        rates = np.exp(-2.4 + 0.4 * self.appetite + 0.3 * random.normal(size=readers))
        stays = random.exponential(np.where(self.contract & (not one_cohort), 500, 250))
        self.left = self.joined + stays
        spans = np.minimum(self.left, DAYS) - self.joined
        who = np.repeat(np.arange(readers), random.poisson(rates * spans))
        when = self.joined[who] + random.random(len(who)) * spans[who]
        self.who, self.when = who[np.argsort(when)], np.sort(when)
        self.fee, self.wear = random.lognormal(0, 0.5, (2, len(who))).round(2)
        self.returned = self.when + random.gamma(3, 5, len(who))
        is_last = self.left[self.who] - self.when < 40
        self.lost = random.random(len(who)) < np.where(is_last, 0.6, 0.04)
        self.written_off = self.when + random.uniform(25, 50, len(who))
        self.noise = random.normal(size=readers)

    def tables(self, now, late=()):
        seen, ids = self.when < now, np.arange(self.count)
        tally = np.bincount(self.who[seen], minlength=self.count)
        newest = np.full(self.count, -1)
        newest[self.who[seen]] = np.flatnonzero(seen)
        last = np.where(newest >= 0, self.when[newest], self.joined)
        recent = np.bincount(self.who[seen & (self.when > now - 90)], minlength=self.count)
        is_lost, is_back = self.lost & (self.written_off < now), self.returned < now
        readers = {
            "reader_id": ids,
            "joined": moments(self.joined),
            "appetite": self.appetite.round(2),
            "contract": np.where(self.contract, "yearly", "monthly"),
            "age": self.age,
            "loan_tally": tally,
            "fees_so_far": np.bincount(self.who[seen], self.fee[seen], self.count).round(2),
            "standing": np.where(now - last > 50, "x", "y"),
            "seen": moments(last),
            "mood": (np.log1p(recent) + 0.4 * self.noise).round(2),
            "newest_loan": pl.Series(newest).replace(-1, None),
            "remark": [
                f"closed the card at desk {i}" if x < now else "" for i, x in enumerate(self.left)
            ],
        }
        loans = {
            "loan_id": np.arange(len(self.who)),
            "reader_id": self.who,
            "time": moments(self.when),
            "fee": self.fee,
            "returned": moments(np.where(is_back, self.returned, np.nan)),
            "wear": pl.Series(np.where(is_back, self.wear, np.nan)).fill_nan(None),
            "fate": np.where(is_lost, "p", "q"),
            "touched": moments(np.where(is_lost, self.written_off, self.when)),
            "tally_of_reader": tally[self.who],
        }
        tables = {"readers": pl.DataFrame(readers).filter(self.joined < now)}
        tables["loans"] = pl.DataFrame(loans).filter(seen)
        tables = {x: y.drop({*LATE[x]} - {*late}) for x, y in tables.items()}
        if "stamps" in late:
            tables["stamps"] = pl.DataFrame({"reader_id": self.who[seen], "size": self.fee[seen]})
        return tables

    def export(self, folder, now, late=(), schema=None, **changes):
        """Each of `changes` is a function of the table that it is named for."""
        tables = self.tables(now, late)
        return save(
            folder, tables | {x: y(tables[x]) for x, y in changes.items()}, schema, "parquet"
        )

    def lapses(self, readers, now):
        coming = (self.when >= now) & (self.when < now + 30)
        return np.bincount(self.who[coming], minlength=self.count)[readers] == 0
