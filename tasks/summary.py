"""The object that a job returns, and that `--json` prints."""

from collections import Counter
from typing import Any

from graphmill.store.artifacts import Artifact
from graphmill.store.registry import reference


def summarize_sage(stages: list[Artifact], peak_bytes: int) -> dict[str, Any]:
    by_name = {each.stage: each for each in stages}
    version, epochs = by_name["register"], by_name["train"]["epochs"]
    counts = Counter(
        {name: by_name["traces"][name] for name in ("neighbor_hits", "neighbor_requests")}
    )
    for epoch in epochs:
        counts.update(epoch["counts"])
    return {
        "model": reference(version),
        "model_path": str(version.path),
        "promoted": True,
        "dataset": version["dataset"],
        "metrics": version["metrics"],
        "stages": [each.as_stage() for each in stages],
        "epoch_seconds": [epoch["seconds"] for epoch in epochs],
        "peak_memory_bytes": peak_bytes,
        "settings": version["settings"],
        "best_epoch": by_name["train"]["best_epoch"],
        "valid_by_epoch": [epoch["valid_score"] for epoch in epochs],
        "hit_rates": {
            cache: counts[f"{cache}_hits"] / max(1, counts[f"{cache}_requests"])
            for cache in ("neighbor", "feature", "embedding")
        },
        "alpha": by_name["profile"]["alpha"],
        "rows_per_epoch": counts["first_layer_rows"] // len(epochs),
        "bytes_read": counts["bytes_read"],
    }
