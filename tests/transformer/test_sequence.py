import time

import numpy as np
import pytest
from graphs import disk_graph, planted

from graphmill.engines.transformer.sequence import SequenceReader
from graphmill.graph.features import DiskFeatures
from graphmill.graph.layout import ORDER
from graphmill.store.artifacts import Artifact
from graphmill.workers.rank import WorkerRank


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_sequence_keeps_its_rows_while_the_next_is_read(tmp_path, dtype):
    sample, numbers = planted(), [2, 0, 1, 2]
    disk_graph(tmp_path, sample.edges, 300)
    np.save(tmp_path / ORDER, np.arange(300, dtype=np.int32))
    np.save(tmp_path / "x.npy", x := sample.x.astype(dtype))
    facts = {"starts": [0, 100, 200, 300], "directed": False, "longest": 100}
    here, features = Artifact("", "", tmp_path, facts), DiskFeatures(tmp_path / "x.npy")
    reader, seen = SequenceReader(here, here, features, 1, WorkerRank()), []
    for number in reader.in_turn(numbers):
        sequence = reader.read(number)
        time.sleep(0.05)
        np.testing.assert_array_equal(sequence.rows(slice(0, 100)), x[sequence.nodes])
        seen.append(sequence.nodes.start // 100)
    assert seen == numbers
