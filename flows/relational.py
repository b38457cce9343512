"""Defines the flow behind `graphmill train relational`. Its engine has the order of its stages."""

from graphmill.families.relational.engine import ENGINE
from graphmill.orchestration.job_flow import job_flow

train_relational = job_flow(ENGINE)
