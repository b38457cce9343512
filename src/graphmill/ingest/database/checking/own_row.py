"""Finding the columns of an example's own row that nearly give its label."""

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.graph.snapshot import NEVER, RECORDS, Record, Snapshot
from graphmill.ingest.database.checking.samples import take_rows
from graphmill.ingest.database.facts import EXAMPLE_ROWS, ExampleFacts, GiveawayFacts
from graphmill.objectives.facts import Labelled
from graphmill.objectives.giveaway import Giveaway
from graphmill.objectives.label_files import labelled
from graphmill.runtime.arrays import Array


def find_giveaways(
    snapshot: Snapshot, entity: str, examples: ExampleFacts, data: Labelled
) -> GiveawayFacts:
    numbers, labels = labelled(data, "train")
    rows = np.load(data.parts["examples"] / EXAMPLE_ROWS)[numbers]
    # Each entity counts once, or any column that tells entities apart would seem to know their labels.
    last = len(rows) - 1 - np.unique(rows[::-1], return_index=True)[1]
    test = Giveaway(labels, data.labels.facts["task"] == "regression", last)
    words = take_rows(RowFile(snapshot.rows(entity) / RECORDS), rows[test.places])
    record = Record.of(snapshot.tables[entity])
    columns: dict[str, Array] = {
        x: words.view(np.float32)[:, at] for x, at in record.numbers.items()
    }
    columns |= {x: words[:, at] for x, at in record.categories.items()}
    columns |= {x: words[:, at] >= 0 for x, at in record.links.items() if x not in columns}
    if not examples["timed"]:  # otherwise a date is hidden until it has passed
        columns |= {x: words.view(np.int64)[:, at // 2] != NEVER for x, at in record.dates.items()}
    shown = (each for each in columns if each not in examples["hidden"])
    return {"columns": [each for each in shown if test.is_given_by(columns[each])]}
