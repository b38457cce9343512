"""Holds the served models open, and changes each to its promoted version and its newest sound data."""

import logging
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

from graphmill.engines.gnn.user_code import NetworkCode
from graphmill.ingest.source import ReadOptions
from graphmill.prediction.choice import Choice, choose
from graphmill.prediction.family import Workspace, trained_model
from graphmill.prediction.live_model import OpenVersion
from graphmill.prediction.opening import given_source
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB
from graphmill.runtime.progress import keeping_notes
from graphmill.runtime.resources import Resources, budget_of
from graphmill.runtime.threads import work_alone
from graphmill.store.packs import home_of, is_pack
from graphmill.store.registry import reference

POLL_SECONDS, REMOTE_POLL_SECONDS = 0.5, 5.0
SERVER_BYTES = 64 * MIB
BODY_FACTOR = 24
"""The requests that are under way take this many times the largest body, once they are parsed."""

log = logging.getLogger("graphmill")


def _one_thread_for_products(lanes: int) -> None:
    """Requests run side by side, so a product that took every core would only wait for one."""
    if lanes > 1:
        work_alone()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


@dataclass(frozen=True)
class Overrides:
    """What the user gives the service beside its models: a network's code, and newer data."""

    network: NetworkCode | None
    data: str | None
    read: ReadOptions | None
    accept_changes: bool


class ServedModel:
    """One served model: its open version, and the threads (`lanes`) that run its requests."""

    def __init__(self, named: str, opened: OpenVersion) -> None:
        self.named, self.current = named, opened
        threads = opened.lanes
        self.lanes = ThreadPoolExecutor(
            threads, "graphmill-requests", _one_thread_for_products, (threads,)
        )
        self.problem: str | None = None
        """This says why the promoted version is not the one that is served."""
        self.refused: Choice | None = None
        """The last choice that could not be opened is not tried again."""
        self._users, self._changed = list[OpenVersion](), threading.Condition()

    def version_number(self) -> int:
        return self.current.choice.version.facts["version"]

    @contextmanager
    def using(self) -> Iterator[OpenVersion]:
        with self._changed:
            opened = self.current
            self._users.append(opened)
        try:
            yield opened
        finally:
            with self._changed:
                self._users.remove(opened)
                self._changed.notify()

    def replace(self, opened: OpenVersion) -> None:
        """Give new requests another version, and close the old one once its last has been answered."""
        with self._changed:
            old, self.current = self.current, opened
            self._changed.wait_for(lambda: old not in self._users)
        old.close()


class ServedModels:
    """All served models. The budget has an equal share for each, and one more for the `slow_lane`.

    That thread opens the next version beside the current one, and runs `explain` and `similar`.
    """

    def __init__(
        self, named: Sequence[str], resources: Resources, body_bytes: int, given: Overrides
    ) -> None:
        self._homes = {each: home_of(resources.store, resources.remote, each) for each in named}
        self._given = given
        choices = {each: self._choose(each) for each in named}
        libraries = max(trained_model(each.version).library_bytes for each in choices.values())
        fixed = libraries + SERVER_BYTES + BODY_FACTOR * body_bytes
        self._budget = replace(budget_of(resources, fixed), shares=len(choices) + 1)
        self.slow_lane = ThreadPoolExecutor(1, thread_name_prefix="graphmill-slow")
        self.by_name, self._stopped = dict[str, ServedModel](), threading.Event()
        for each, choice in choices.items():
            name = choice.version.facts["name"]
            name = name if each == name or is_pack(each) else reference(choice.version)
            if name in self.by_name:
                raise InputError(f"{name} is named twice. Name each model once.")
            self.by_name[name] = ServedModel(each, self._open(each, choice))

    def find(self, name: str) -> ServedModel | None:
        """Find a model by name. A fixed version also answers to its model's name, if nothing else does."""
        alike = [each for key, each in self.by_name.items() if key.partition("@")[0] == name]
        return self.by_name.get(name) or (alike[0] if len(alike) == 1 else None)

    def _choose(self, named: str) -> Choice:
        choice = choose(*self._homes[named])
        return Choice(choice.version, choice.version) if self._given.data else choice

    def _open(self, named: str, choice: Choice) -> OpenVersion:
        """Open a version and warm it up. This may add its data to the store, and keeps that from clean-up."""
        store, given = self._homes[named][0], self._given
        with given_source(store, trained_model(choice.version), given.data, given.read) as source:
            workspace = Workspace(store, self._budget)
            opened = OpenVersion(workspace, choice, given.network, source, given.accept_changes)
        with keeping_notes():
            opened.warm_up()
        return opened

    def _follow(self, served: ServedModel) -> None:
        """Change to the promoted version and the newest sound data. If that fails, nothing changes."""
        tried = served.refused
        try:
            with keeping_notes():
                choice = self._choose(served.named)
            if choice == served.current.choice:
                served.problem = served.refused = None
            elif choice != served.refused:
                tried = choice
                served.replace(self._open(served.named, choice))
                served.problem = served.refused = None
                log.warning("Serving %s.", served.current.description)
        except Exception as error:
            if str(error) != served.problem:
                log.warning("Still serving %s: %s", served.current.description, error)
            served.problem = str(error)
            served.refused = tried if isinstance(error, InputError) else None

    def follow(self) -> None:
        """Look for promotions, roll-backs and newer sound data, until `close` is called."""
        is_remote = any(store.remote for store, _ in self._homes.values())
        while not self._stopped.wait(REMOTE_POLL_SECONDS if is_remote else POLL_SECONDS):
            for name, served in self.by_name.items():
                if name == served.named and "@" not in name:
                    self.slow_lane.submit(self._follow, served).result()

    def close(self) -> None:
        self._stopped.set()
        for served in self.by_name.values():
            served.current.close()
