"""Defines the flow behind `graphmill embed`. Its engine has the order of its stages."""

from graphmill.families.links.embedding import ENGINE
from graphmill.orchestration.job_flow import job_flow

embed = job_flow(ENGINE)
