"""Defines the flow behind `graphmill train sage`. Its engine has the order of its stages."""

from graphmill.families.nodes.training.sage import ENGINE
from graphmill.orchestration.job_flow import job_flow

train_sage = job_flow(ENGINE)
