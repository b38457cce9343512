"""Write the samples: a made-up citation graph whose papers mostly cite their own field, and some as triples.

Run it from anywhere; it writes beside itself, and the same bytes each time.
"""

from pathlib import Path

import numpy as np

FIELDS = ("astronomy", "biology", "chemistry", "geology", "linguistics")
PAPERS, WIDTH, CITATIONS, FACTS = 1200, 12, 4, 100


def main() -> None:
    rng = np.random.default_rng(0)
    field = rng.integers(len(FIELDS), size=PAPERS)
    features = 0.4 * rng.standard_normal((len(FIELDS), WIDTH))[field]
    features += rng.standard_normal((PAPERS, WIDTH))
    ids = [f"paper-{number}" for number in rng.choice(90_000, PAPERS, replace=False) + 10_000]

    nodes = [",".join(["id", "label", *(f"topic_{i}" for i in range(WIDTH))])]
    edges = ["source,target"]
    for paper in range(PAPERS):
        label = FIELDS[field[paper]] if rng.random() < 0.7 else ""
        nodes.append(",".join([ids[paper], label, *(f"{value:.2f}" for value in features[paper])]))
        for _ in range(CITATIONS):
            among = np.flatnonzero((field == field[paper]) | (rng.random() < 0.3))
            edges.append(f"{ids[paper]},{ids[rng.choice(among[among != paper])]}")

    folder = Path(__file__).parent / "papers"
    folder.mkdir(exist_ok=True)
    (folder / "nodes.csv").write_text("\n".join(nodes) + "\n")
    (folder / "edges.csv").write_text("\n".join(edges) + "\n")
    facts = [f"{ids[paper]}\tabout\t{FIELDS[field[paper]]}" for paper in range(FACTS)]
    facts += [edge.replace(",", "\tcites\t") for edge in edges[1 : 1 + CITATIONS * FACTS]]
    folder.with_name("facts.tsv").write_text("\n".join(facts) + "\n")


if __name__ == "__main__":
    main()
