"""Runs a worker as an actor on the Ray cluster that this process has joined."""

import time
from typing import Any

import ray
from ray.exceptions import RayError

from graphmill.workers.cluster import live_nodes, release, require_release
from graphmill.workers.host import Host, Reply
from graphmill.workers.placement import WorkerPlacement
from graphmill.workers.rank import Advance, WorkerLostError
from graphmill.workers.shipping import Machine

WAIT_SECONDS = 300
"""A worker waits this long for other users of the cluster to free its cores."""


class _Actor(Host):
    def whereabouts(self) -> tuple[str, str]:
        return ray.get_runtime_context().get_node_id(), release()


def _cores_for(count: int, nodes: list[int]) -> float:
    """Return the most cores that each of `count` workers can have. After a loss, they may have to share."""
    sizes = range(1, max(nodes) + 1)
    fitting = (size for size in sizes if sum(cores // size for cores in nodes) >= count)
    return max(fitting, default=0.99 / -(-count // sum(nodes)))


class WorkerActor:
    def __init__(self, place: WorkerPlacement) -> None:
        self._place, self._nodes, self._is_killed = place, live_nodes(), False
        if not self._nodes:
            raise WorkerLostError("has no node with a CPU left to run on")
        self._cores = _cores_for(place.count, [each.cores for each in self._nodes.values()])
        needs = {"num_cpus": self._cores, "num_gpus": int(bool(place.gpus))}
        actor: Any = ray.remote(_Actor)
        self._actor = actor.options(scheduling_strategy="SPREAD", **needs).remote()

    def _result(self, call: Any, is_starting: bool = False) -> Any:
        began = time.monotonic()
        while not ray.wait([call], timeout=1)[0]:
            if self._is_killed:
                raise WorkerLostError("was stopped")
            if is_starting and self._nodes.keys() - live_nodes().keys():
                raise WorkerLostError("was to run on a cluster that has since lost a node")
            if is_starting and time.monotonic() - began > WAIT_SECONDS:
                raise WorkerLostError(f"found no {self._cores:g} free CPUs in {WAIT_SECONDS} s")
        try:
            return ray.get(call)
        except RayError as error:
            raise WorkerLostError(f"was killed or cut off ({type(error).__name__})") from None

    def locate(self) -> tuple[str, str, Machine]:
        """Return the name of the worker's node, its address there, and who may share that machine."""
        number, theirs = self._result(self._actor.whereabouts.remote(), is_starting=True)
        if not (node := (self._nodes | live_nodes()).get(number)):
            raise WorkerLostError("was cut off as it started")
        require_release(node, theirs)
        workers = min(self._place.count, int(node.cores / self._cores))
        return node.name, node.address, Machine(workers, node.has_job, self._place.job_bytes)

    def call(self, advance: Advance, method: str, *args: Any) -> Reply:
        """The arguments go straight to the actor. Unlike its constructor's, Ray keeps no record of them."""
        reply: Reply = self._result(self._actor.serve.remote(method, *args))
        return reply

    def kill(self) -> None:
        self._is_killed = True
        ray.kill(self._actor)
