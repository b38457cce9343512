"""A transformer worker that tests can look into. Worker processes import it by name."""

import numpy as np

from graphmill.engines.transformer.replica import Replica


class Probe(Replica):
    def gradients(self, _, number, kind):
        loss, gradients = self.differentiate(
            number, kind or self._reader.read(number).pattern, 9, 0.5
        )
        return loss, {name: value.numpy() for name, value in gradients.items()}, self._validate()

    def fail(self, _):
        if self._worker.rank == 1:
            raise RuntimeError("out of luck")
        self._worker.sum(np.zeros(1))
