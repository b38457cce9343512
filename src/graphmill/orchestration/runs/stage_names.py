"""How a stage appears in a run's graph and in its log."""


def task_label(name: str, cached: bool) -> str:
    """Name a task run. Prefect's graph colours all completed tasks alike, so the name tells them apart."""
    return f"{name} (cached)" if cached else name


def describe_stage(name: str, cached: bool, seconds: float) -> str:
    return f"{name}: cached" if cached else f"{name}: built in {seconds:.2f} s"
