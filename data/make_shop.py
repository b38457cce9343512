"""Write a made-up shop of any size: customers, orders, products, suppliers and reviews.

A customer comes back if the products of their last orders were good. That shows in the product's
material, two links from the customer, and in its supplier and its reviews, three links away.

Run as it is, it writes the small `shop/` beside itself, with the same bytes each time.
"""

from pathlib import Path

import numpy as np
import polars as pl

from graphmill.runtime.arrays import Array

START, MONTH, MONTHS = np.datetime64("2024-01-01", "s"), 30 * 86_400, 12
MATERIALS = {"oak": 1.2, "steel": 0.8, "glass": 0.2, "cotton": 0, "plywood": -0.8, "plastic": -1.4}
THINGS = "lamp", "chair", "shelf", "tray", "basket", "stool", "frame", "box"
LOOKS = "plain", "folding", "round", "tall", "painted", "small", "wide"


def _catalog(rng: np.random.Generator, rows: int) -> tuple[pl.DataFrame, pl.DataFrame, Array]:
    """Return the suppliers, the products, and each product's hidden quality."""
    count, makers = max(150, rows // 100), max(20, rows // 2000)
    late, maker = rng.beta(2, 8, makers), rng.integers(makers, size=count)
    material = rng.integers(len(MATERIALS), size=count)
    own = np.array(list(MATERIALS.values()))[material] + rng.standard_normal(count)
    quality = own - (late[maker] - late.mean()) / late.std()
    suppliers = {
        "supplier_id": np.arange(makers) + 1,
        "country": rng.choice(["PT", "PL", "VN", "MX"], makers),
        "late_share": late.round(3),
    }
    products = {
        "product_id": np.arange(count) + 1,
        "supplier_id": maker + 1,
        "material": np.array(list(MATERIALS))[material],
        "price": rng.lognormal(3, 0.7, count).round(2),
    }
    return pl.DataFrame(suppliers), pl.DataFrame(products), quality / quality.std()


def _moments(rng: np.random.Generator, month: int, count: int) -> Array:
    seconds = np.sort(rng.integers(MONTH, size=count)) + month * MONTH
    return (START + seconds).astype("M8[ms]")


def make_shop(
    folder: Path, rows: int, seed: int = 0, as_csv: bool = False, fussiness: float = 2.5
) -> None:
    """Write about `rows` rows in all. In Parquet, the orders and the reviews have a part for each month.

    The greater `fussiness` is, the more a customer's return depends on the products that they got.
    """
    rng, people = np.random.default_rng(seed), rows // 20
    suppliers, products, quality = _catalog(rng, rows)
    keen, joined = rng.standard_normal(people), rng.integers(-2 * MONTH, 3 * MONTH, size=people)
    customers = {
        "customer_id": np.arange(people) + 1,
        "signup_date": (START + joined).astype("M8[D]"),
        "age": rng.integers(18, 80, people),
        "plan": pl.Series(["basic", "plus"]).gather((keen + rng.standard_normal(people) > 1) * 1),
    }
    tables = {"customers": pl.DataFrame(customers), "suppliers": suppliers, "products": products}
    if as_csv:
        words = (
            rng.choice(each, len(products))
            for each in (LOOKS, THINGS, ("hall", "kitchen", "garden"))
        )
        texts = [
            f"A {look} {thing} for the {room}" for look, thing, room in zip(*words, strict=True)
        ]
        tables["products"] = products.with_columns(description=pl.Series(texts))
    mood, orders = np.zeros(people), 0
    for month in range(MONTHS):
        odds = np.exp(0.6 + 0.4 * keen + fussiness * mood)
        comes = (rng.random(people) < odds / (1 + odds)) & (joined < month * MONTH)
        buyers = rng.permutation(
            np.repeat(np.flatnonzero(comes), 1 + rng.poisson(1.6, int(comes.sum())))
        )
        bought, quantity = (
            rng.integers(len(products), size=len(buyers)),
            rng.geometric(0.6, len(buyers)),
        )
        counts = np.bincount(buyers, minlength=people)
        felt = np.bincount(buyers, quality[bought], people) / np.maximum(counts, 1)
        mood = np.where(counts > 0, felt * counts / (counts + 1) + mood / (counts + 1), 0.7 * mood)
        reviewed = rng.integers(len(products), size=rows // 55)
        stars = np.rint(3 + quality[reviewed] + rng.standard_normal(len(reviewed))).clip(1, 5)
        parts = {
            "orders": {
                "order_id": np.arange(orders, orders := orders + len(buyers)) + 1,
                "customer_id": buyers + 1,
                "product_id": bought + 1,
                "time": _moments(rng, month, len(buyers)),
                "quantity": quantity,
                "amount": (quantity * products["price"].to_numpy()[bought]).round(2),
            },
            "reviews": {
                "product_id": reviewed + 1,
                "time": _moments(rng, month, len(reviewed)),
                "stars": stars.astype(np.int8),
            },
        }
        for name, part in parts.items():
            if as_csv:
                tables[name] = pl.concat([*([tables[name]] if month else []), pl.DataFrame(part)])
            else:
                pl.DataFrame(part).write_parquet(folder / name / f"{month:02}.parquet", mkdir=True)
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        if as_csv:
            table.write_csv(folder / f"{name}.csv", datetime_format="%F %T")
        else:
            table.write_parquet(folder / f"{name}.parquet")


if __name__ == "__main__":
    make_shop(Path(__file__).with_name("shop"), 12_000, as_csv=True, fussiness=5.5)
