"""The object that a job returns, and that `--json` prints."""

from collections import Counter
from typing import Any

from graphmill.store.artifacts import Artifact
from graphmill.store.registry import reference


def _describe_codes(codes: Artifact) -> dict[str, Any]:
    dense = 4 * codes["rows"] * codes["scheme"]["width"]
    stored = sum(each.stat().st_size for each in codes.path.iterdir())
    return {
        "codes_path": str(codes.path),
        "metrics": {"compression_ratio": dense / stored, "relative_error": codes["relative_error"]},
        "bytes": {
            "dense": dense,
            "codes": stored,
            "lossless_sparse": codes["lossless_sparse_bytes"],
        },
        "settings": codes["scheme"] | {"sparse": codes["sparse"]},
    }


def summarize_codes(stages: list[Artifact], peak_bytes: int) -> dict[str, Any]:
    return _describe_codes(stages[-1]) | {
        "dataset": stages[0]["summary"],
        "stages": [each.as_stage() for each in stages],
        "peak_memory_bytes": peak_bytes,
    }


def _summarize_training(
    stages: list[Artifact], peak_bytes: int
) -> tuple[dict[str, Any], Counter[str]]:
    """What every trainer reports, and its epochs' counts."""
    version, counts = stages[-1], Counter[str]()
    epochs = version["epochs"]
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
        "valid_seconds": [epoch["valid_seconds"] for epoch in epochs],
        "peak_memory_bytes": peak_bytes,
        "settings": version["settings"],
        "best_epoch": version["best_epoch"],
        "valid_by_epoch": [epoch["valid_score"] for epoch in epochs],
    }, counts


def summarize_sage(stages: list[Artifact], peak_bytes: int) -> dict[str, Any]:
    by_name = {each.stage: each for each in stages}
    summary, counts = _summarize_training(stages, peak_bytes)
    counts.update(
        {name: by_name["traces"][name] for name in ("neighbor_hits", "neighbor_requests")}
    )
    return summary | {
        "hit_rates": {
            cache: counts[f"{cache}_hits"] / max(1, counts[f"{cache}_requests"])
            for cache in ("neighbor", "feature", "embedding")
        },
        "bytes_read": counts["bytes_read"],
        "alpha": by_name["profile"]["alpha"],
        "rows_per_epoch": counts["first_layer_rows"] // len(summary["epoch_seconds"]),
        "quantization": _describe_codes(by_name["codes"]) if "codes" in by_name else None,
    }


def summarize_kge(stages: list[Artifact], peak_bytes: int) -> dict[str, Any]:
    summary, counts = _summarize_training(stages, peak_bytes)
    seconds = summary["epoch_seconds"]
    return summary | {
        "evaluated_triples": stages[-1]["evaluated_triples"],
        "triples_per_second": stages[0]["train"] * len(seconds) / sum(seconds),
        "bytes_read": counts["bytes_read"],
        "literals": stages[0]["literals"],
    }


def summarize_transformer(stages: list[Artifact], peak_bytes: int) -> dict[str, Any]:
    by_name = {each.stage: each for each in stages}
    summary, counts = _summarize_training(stages, peak_bytes)
    return summary | {
        "steps": counts["steps"],
        "dense_steps": counts["dense_steps"],
        "edges_kept": {
            "sequences": by_name["sequences"]["edges_kept"],
            "reformation": counts["edges_kept"] / counts["edges"] if counts["edges"] else 1.0,
        },
        "quantization": _describe_codes(by_name["codes"]) if "codes" in by_name else None,
    }
