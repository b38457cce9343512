"""Defines the flow behind `graphmill train gnn`. Its engine has the order of its stages."""

from graphmill.families.nodes.training.gnn import ENGINE
from graphmill.orchestration.job_flow import job_flow

train_gnn = job_flow(ENGINE)
