"""The Prefect flows, one for each engine, which has the order of its stages. Deployments name them here."""

from graphmill.orchestration.job_flow import job_flow
from graphmill.runtime.engines import added_engines, engine_named

__all__ = [
    "quantize",
    "train_gnn",
    "train_kge",
    "train_links",
    "train_relational",
    "train_sage",
    "train_transformer",
]

quantize = job_flow(engine_named("quantize"))
train_gnn = job_flow(engine_named("gnn"))
train_kge = job_flow(engine_named("kge"))
train_links = job_flow(engine_named("links"))
train_relational = job_flow(engine_named("relational"))
train_sage = job_flow(engine_named("sage"))
train_transformer = job_flow(engine_named("transformer"))

# An engine from another package gets its flow here too, so that it can be deployed in the same way.
globals().update({each.flow_name: job_flow(each) for each in added_engines()})
