"""Generate two years of purchases as one flat table, and the month that follows them.

Customers arrive at any time, visit at rates with a long tail, and leave for good. A visit is a basket of a
few products, whose amounts follow the product's price and the customer's own level.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

END, HISTORY_DAYS, FUTURE_DAYS = "2025-01-01", 730, 30
ROWS_A_CUSTOMER, MEAN_BASKET, MEAN_STAY_DAYS, PRODUCTS = 25, 2.5, 400, 20_000


def make_log(path: Path, rows: int, seed: int = 0) -> None:
    """Write a little over `rows` rows before END, and those that follow."""
    random, customers = np.random.default_rng(seed), rows // ROWS_A_CUSTOMER
    arrives = random.uniform(-HISTORY_DAYS - MEAN_STAY_DAYS, 0, customers)
    leaves = arrives + random.exponential(MEAN_STAY_DAYS, customers)
    first, last = (each.clip(-HISTORY_DAYS, FUTURE_DAYS) for each in (arrives, leaves))
    rates = random.lognormal(0, 1.1, customers)
    rates *= 1.01 * rows / MEAN_BASKET / (rates @ (last.clip(max=0) - first))
    who = np.repeat(np.arange(customers), random.poisson(rates * (last - first)))
    days = random.uniform(first[who], last[who])
    order = np.argsort(days)
    basket = np.repeat(np.arange(len(who)), 1 + random.poisson(MEAN_BASKET - 1, len(who)))
    who, seconds = who[order][basket], np.floor(days[order][basket] * 86_400).astype("m8[s]")
    product = (PRODUCTS * random.random(len(basket)) ** 3).astype(np.int32)
    prices, levels = random.lognormal(2, 0.7, PRODUCTS), random.lognormal(0, 0.5, customers)
    amount = prices[product] * levels[who] * random.lognormal(0, 0.3, len(basket))
    columns = {"customer_id": who, "time": np.datetime64(END, "us") + seconds}
    columns |= {"amount": amount.round(2), "product_id": product, "basket_id": basket}
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(columns).write_parquet(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--rows", type=int, default=10**7)
    make_log(**vars(parser.parse_args()))
