"""Stopping a job in the middle of its training, whichever engine it has."""

from contextlib import contextmanager

import pytest

from graphmill.runtime.progress import Listener, listening


class Epochs(Listener):
    """Notes the number of each epoch that ends."""

    def __init__(self):
        self.ended = []

    def learned(self, losses, scores):
        self.ended.append(len(losses))


class _Interruption(Epochs):
    def update(self, name, done, total, detail):
        if name == "train" and self.ended == [1, 2] and done > 2.01:
            raise KeyboardInterrupt


@contextmanager
def interrupted():
    """Press Ctrl-C in a job's third epoch, once that has changed the weights. The job must stop."""
    with pytest.raises(KeyboardInterrupt), listening(_Interruption()):
        yield
