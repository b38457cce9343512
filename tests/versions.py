"""Versions without a model, for tests of promotion that make up the scores."""


def bare_facts(valid_metrics):
    """The least that promotion reads of a model of nodes."""
    return {
        "engine": "sage",
        "objective": {},
        "dataset": dict.fromkeys(("train", "valid", "test"), 0),
        "breakdown": [],
        "metrics": {"valid": {"accuracy": None} | valid_metrics},
        **dict.fromkeys(("chance", "positive_label", "training_score")),
    }
