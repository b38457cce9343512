"""Defines the flow behind `graphmill quantize`. Its engine has the order of its stages."""

from graphmill.families.nodes.training.quantization import ENGINE
from graphmill.orchestration.job_flow import job_flow

quantize = job_flow(ENGINE)
