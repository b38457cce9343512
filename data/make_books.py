"""Write the sample `books/`: generated readers, books, and a year of ratings.

Readers favor two genres, which follow their age, and go on with a series once they have begun it.
Readers and books keep arriving, so the last weeks have new ones of both.
"""

import csv
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

READERS, SERIES, VOLUMES, DAYS = 500, 100, 3, 365
GENRES = {
    "fantasy": "dragon wizard kingdom spell quest sword",
    "science fiction": "starship robot planet colony signal orbit",
    "romance": "wedding letter summer promise heart dance",
    "crime": "detective alibi witness murder clue trial",
    "history": "empire revolution dynasty treaty voyage siege",
    "gardening": "orchard seed harvest meadow rose soil",
}


def _write(path: Path, header: list[str], rows: list[list[object]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def main() -> None:
    random, folder = np.random.default_rng(7), Path(__file__).with_name("books")
    names, count = list(GENRES), SERIES * VOLUMES
    genres = random.integers(len(names), size=SERIES).repeat(VOLUMES)
    appeal = random.lognormal(0, 0.7, SERIES).repeat(VOLUMES)
    published = np.sort(random.uniform(-DAYS, DAYS, (SERIES, VOLUMES))).ravel()
    books: list[list[object]] = []
    for book, genre in enumerate(genres):
        words = random.choice(GENRES[names[genre]].split(), 3, replace=False)
        blurb = "A story of the {}, the {} and the {}".format(*words)
        books.append([f"b{book}", names[genre], int(random.integers(120, 700)), blurb])
    readers: list[list[object]] = []
    ratings: list[list[object]] = []
    for reader in range(READERS):
        age, joined = int(random.integers(16, 80)), max(0, random.uniform(-DAYS, DAYS - 2))
        liked = np.clip(np.rint((age - 16) / 12 + random.normal(0, 0.8, 2)), 0, len(names) - 1)
        taste, unread = np.where(np.isin(genres, liked), 12.0, 1.0) * appeal, np.ones(count, bool)
        readers.append([f"r{reader}", age, random.choice(["print", "e-book", "audio"])])
        for day in np.sort(random.uniform(joined, DAYS, 3 + random.poisson((DAYS - joined) / 20))):
            chances = taste * unread * (published < day)
            unread[book := random.choice(count, p=chances / chances.sum())] = False
            stars = int(
                np.clip(random.normal(4.2 if genres[book] in liked else 2.4, 0.8), 1, 5) + 0.5
            )
            taste[book + 1 : book + VOLUMES - book % VOLUMES] *= 25 if stars > 3 else 0.2
            time = datetime(2024, 1, 1) + timedelta(days=day)
            ratings.append([f"r{reader}", f"b{book}", stars, f"{time:%Y-%m-%d %H:%M}"])
    folder.mkdir(exist_ok=True)
    _write(folder / "users.csv", ["user", "age", "format"], readers)
    _write(folder / "items.csv", ["item", "genre", "pages", "blurb"], books)
    _write(
        folder / "ratings.csv",
        ["user", "item", "rating", "time"],
        sorted(ratings, key=lambda row: str(row[3])),
    )


if __name__ == "__main__":
    main()
