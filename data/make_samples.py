"""Write the samples, which describe a made-up world of research papers.

`papers/` is a citation graph. A paper's words and the fields of the papers that it cites each say
something about its field, and only both together say much. `facts.tsv` tells who wrote some of those
papers, and where. Its facts imply one another, as a real knowledge graph's do, so a missing one can be
inferred.

Run it from anywhere; it writes beside itself, and the same bytes each time.
"""

from itertools import permutations
from pathlib import Path

import numpy as np

FIELDS = ("astronomy", "biology", "chemistry", "geology", "linguistics")
PAPERS, WORDS, CITATIONS = 1200, 64, 4
KNOWN_PAPERS, LABS_PER_FIELD, AUTHORS_PER_LAB, CITIES = 500, 6, 5, 8


def _papers(rng: np.random.Generator, ids: list[str], field: np.ndarray) -> dict[str, list[str]]:
    rates = 0.12 * np.exp(0.6 * rng.standard_normal((len(FIELDS), WORDS)))
    words = (rng.random((PAPERS, WORDS)) < rates[field]).astype(int)
    nodes = [",".join(["id", "label", *(f"word_{i}" for i in range(WORDS))])]
    edges = ["source,target"]
    for paper in range(PAPERS):
        label = FIELDS[field[paper]] if rng.random() < 0.7 else ""
        nodes.append(",".join([ids[paper], label, *map(str, words[paper])]))
        for _ in range(CITATIONS):
            among = np.flatnonzero((field == field[paper]) | (rng.random() < 0.55))
            edges.append(f"{ids[paper]},{ids[rng.choice(among[among != paper])]}")
    return {"papers/nodes.csv": nodes, "papers/edges.csv": edges}


def _facts(rng: np.random.Generator, ids: list[str], field: np.ndarray) -> list[str]:
    facts, members = [], []
    for lab in range(len(FIELDS) * LABS_PER_FIELD):
        name, city = f"lab-{lab}", f"city-{rng.integers(CITIES)}"
        members.append([f"author-{lab * AUTHORS_PER_LAB + i}" for i in range(AUTHORS_PER_LAB)])
        facts += [(name, "located_in", city), (name, "studies", FIELDS[lab // LABS_PER_FIELD])]
        for author in members[-1]:
            facts += [(author, "works_at", name), (author, "lives_in", city)]
        facts += [(one, "colleague_of", other) for one, other in permutations(members[-1], 2)]
    for paper in range(KNOWN_PAPERS):
        lab = field[paper] * LABS_PER_FIELD + rng.integers(LABS_PER_FIELD)
        facts += [(ids[paper], "about", FIELDS[field[paper]]), (ids[paper], "from", f"lab-{lab}")]
        facts += [(ids[paper], "written_by", each) for each in rng.choice(members[lab], 3, False)]
    return ["\t".join(each) for each in facts]


def main() -> None:
    rng, home = np.random.default_rng(0), Path(__file__).parent
    field = rng.integers(len(FIELDS), size=PAPERS)
    ids = [f"paper-{number}" for number in rng.choice(90_000, PAPERS, replace=False) + 10_000]
    files = _papers(rng, ids, field) | {"facts.tsv": _facts(rng, ids, field)}
    for name, lines in files.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
