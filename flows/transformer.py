"""Defines the flow behind `graphmill train transformer`. Its engine has the order of its stages."""

from graphmill.families.nodes.training.transformer import ENGINE
from graphmill.orchestration.job_flow import job_flow

train_transformer = job_flow(ENGINE)
