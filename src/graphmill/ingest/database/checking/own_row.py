"""Finds the columns of an example's own row that nearly give its label, on the training split."""

import numpy as np

from graphmill.graph.snapshot import NEVER, Snapshot
from graphmill.ingest.database.checking.samples import Records
from graphmill.ingest.database.facts import EXAMPLE_ROWS, ExampleFacts, GiveawayFacts
from graphmill.objectives.facts import Labelled
from graphmill.objectives.giveaway import LeakDetector
from graphmill.objectives.label_files import labelled


def find_giveaways(
    snapshot: Snapshot, entity: str, examples: ExampleFacts, data: Labelled
) -> GiveawayFacts:
    numbers, labels = labelled(data, "train")
    rows = np.load(data.parts["examples"] / EXAMPLE_ROWS)[numbers]
    # Each entity counts once, or any column that tells entities apart would seem to know their labels.
    last = len(rows) - 1 - np.unique(rows[::-1], return_index=True)[1]
    test = LeakDetector(labels, data.labels.facts["task"] == "regression", last)
    records = Records.at(snapshot, entity, rows[test.places])
    columns = records.numbers() | records.categories()
    columns |= {link: to >= 0 for link, to in records.links().items() if link not in columns}
    if not examples["timed"]:  # otherwise a date is hidden until it has passed
        columns |= {name: dates != NEVER for name, dates in records.dates().items()}
    visible = (name for name in columns if name not in examples["hidden"])
    return {"columns": [name for name in visible if test.is_given_by(columns[name])]}
