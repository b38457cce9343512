"""The Prefect flows, one for each engine. A deployment names its flow here, or in its own module."""

from graphmill.flows.embedding import embed
from graphmill.flows.gnn import train_gnn
from graphmill.flows.kge import train_kge
from graphmill.flows.links import train_links
from graphmill.flows.quantization import quantize
from graphmill.flows.relational import train_relational
from graphmill.flows.sage import train_sage
from graphmill.flows.transformer import train_transformer
from graphmill.orchestration.job_flow import job_flow
from graphmill.runtime.engines import added_engines

__all__ = [
    "embed",
    "quantize",
    "train_gnn",
    "train_kge",
    "train_links",
    "train_relational",
    "train_sage",
    "train_transformer",
]

# An engine from another package gets its flow here too, so that it can be deployed in the same way.
globals().update({each.flow_name: job_flow(each) for each in added_engines()})
