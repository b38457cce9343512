"""Defines the flow behind `graphmill train kge`. Its engine has the order of its stages."""

from graphmill.families.kge.engine import ENGINE
from graphmill.orchestration.job_flow import job_flow

train_kge = job_flow(ENGINE)
