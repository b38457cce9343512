"""Parses `--threshold`, and finds the probability from which the positive class or a tag is chosen."""

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

from graphmill.runtime.errors import InputError

if TYPE_CHECKING:
    from graphmill.runtime.arrays import Array


class FlaggingFacts(TypedDict):
    """What a threshold does on validation data."""

    probability: float
    share: float | None
    precision: float | None
    recall: float | None


@dataclass(frozen=True)
class Threshold:
    rule: str
    """This is precision, recall, share or probability."""
    value: float

    @staticmethod
    def parse(text: str | float) -> "Threshold":
        pattern = r"(?:(precision|recall|share|probability)\s*=)?\s*(\d*\.?\d+(?:e-\d+)?)\s*(%?)"
        if found := re.fullmatch(pattern, str(text).strip().lower()):
            rule, value = found[1] or "probability", float(found[2]) / (100 if found[3] else 1)
            if 0 < value < 1 or (value == 1 and rule != "probability"):
                return Threshold(rule, value)
        raise InputError(
            f"--threshold is {text!r}. Write a probability such as 0.3, or a goal such as "
            "precision=0.8, recall=0.9 or share=0.02."
        )

    def cut(self, log_odds: "Array", truth: "Array") -> float:
        """Return the log-odds that meet the goal on these events, or else come nearest to it."""
        import numpy as np

        if self.rule == "probability":
            return math.log(self.value / (1 - self.value))
        values, groups = np.unique(-log_odds.astype(float), return_inverse=True)
        flags, hits = np.cumsum(np.bincount(groups)), np.cumsum(np.bincount(groups, truth))
        if self.rule == "precision":
            precisions = hits / flags
            enough = precisions >= min(self.value, precisions.max())
            last = np.argmax(hits * enough + enough)  # the most recall, with the fewest flags
        elif self.rule == "recall":
            last = np.argmax(hits >= self.value * hits[-1] - 1e-9)
        else:
            last = np.abs(flags - self.value * flags[-1]).argmin()
        # A cut between two nodes' values does not depend on how either was rounded.
        return float(-(values[last] + np.append(values, values[-1] + 2)[last + 1]) / 2)


def flagging(cut: float, log_odds: "Array", truth: "Array") -> FlaggingFacts:
    flags, hits = int((log_odds >= cut).sum()), int(truth[log_odds >= cut].sum())
    return {
        "probability": (1 + math.tanh(cut / 2)) / 2,
        "share": flags / len(truth) if len(truth) else None,
        "precision": hits / flags if flags else None,
        "recall": hits / int(truth.sum()) if truth.any() else None,
    }
