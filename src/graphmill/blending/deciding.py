"""How calibrated logits become decisions: by the metric, or by the user's threshold."""

from dataclasses import replace

from graphmill.objectives.label_files import Labels
from graphmill.objectives.task import BlendedTask
from graphmill.objectives.threshold import Threshold
from graphmill.runtime.arrays import Rows


def decided(
    task: BlendedTask, logits: Rows, labels: Labels, threshold: Threshold | None
) -> BlendedTask:
    """Return the task with its offsets and its cut, given the logits of validation's sample."""
    events = task.events(logits, labels)
    cut = threshold.cut(*events) if threshold and events else None
    return replace(task, offsets=task.offsets_for(logits) if len(logits) else None, cut=cut)
