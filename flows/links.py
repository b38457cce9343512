"""Defines the flow behind `graphmill train links`. Its engine has the order of its stages."""

from graphmill.families.links.engine import ENGINE
from graphmill.orchestration.job_flow import job_flow

train_links = job_flow(ENGINE)
