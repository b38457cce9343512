"""Write the sample `payments/`: half a year of generated card payments, some of which are fraud.

A stolen card is used several times within a day, mostly at a few careless merchants, and for more than
its owner usually pays. No cell of a payment's own row gives that away.

Run it from anywhere; it writes beside itself, and the same bytes each time.
"""

from pathlib import Path

import numpy as np
import polars as pl

CARDS, MERCHANTS, PAYMENTS, THEFTS, DAYS = 300, 60, 7000, 130, 180
START, DAY = np.datetime64("2024-01-01", "s"), 86_400


def main() -> None:
    rng, folder = np.random.default_rng(0), Path(__file__).with_name("payments")
    usual, laxity = rng.lognormal(3, 0.9, CARDS), rng.gamma(0.3, size=MERCHANTS)
    theft = np.repeat(np.arange(THEFTS), 1 + rng.poisson(2, THEFTS))
    stolen_at = rng.integers((DAYS - 1) * DAY, size=THEFTS)[theft]
    is_fraud = np.arange(PAYMENTS + len(theft)) >= PAYMENTS
    card = np.r_[rng.integers(CARDS, size=PAYMENTS), rng.integers(CARDS, size=THEFTS)[theft]]
    careless = rng.choice(MERCHANTS, len(theft), p=laxity / laxity.sum())
    seconds = np.r_[
        rng.integers(DAYS * DAY, size=PAYMENTS), stolen_at + rng.integers(DAY, size=len(theft))
    ]
    payments = {
        "time": (START + seconds).astype("M8[ms]"),
        "card_id": card + 1,
        "merchant_id": np.r_[rng.integers(MERCHANTS, size=PAYMENTS), careless] + 1,
        "amount": (usual[card] * rng.lognormal(0.7 * is_fraud, 0.5)).round(2),
        "is_fraud": is_fraud * 1,
    }
    table = pl.DataFrame(payments).sort("time", maintain_order=True).with_row_index("payment_id", 1)
    folder.mkdir(exist_ok=True)
    table.write_csv(folder / "payments.csv", datetime_format="%F %T")


if __name__ == "__main__":
    main()
