"""Keeps a bucket's clean-up apart from the workers that write to it, by small objects in `leases/`.

Each side first writes its own lease and then looks for the other's, so at least one sees the other. Writers
wait for a clean-up, and a clean-up gives way to writers. A lease is renewed while it is held, so one that
was not renewed for a while is a dead process's.
"""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from graphmill.runtime.bucket import AccessError, Bucket
from graphmill.runtime.progress import status

RENEWAL_SECONDS, LAPSE_SECONDS = 30, 600
_held = ContextVar[bool]("held", default=False)


class _Lease:
    def __init__(self, bucket: Bucket, kind: str) -> None:
        self._bucket, self._name, self._renewed = bucket, f"{kind}-{uuid.uuid4().hex}", 0.0

    def renew(self) -> None:
        began = time.monotonic()
        self._bucket.write(f"leases/{self._name}", b"")
        self._renewed = began

    def is_fresh(self) -> bool:
        return time.monotonic() - self._renewed < LAPSE_SECONDS / 2

    def others(self, kind: str) -> bool:
        """Return whether a live process holds a lease of some kind. Only the server's clock is used."""
        found = {each.name: each.written for each in self._bucket.listing("leases")}
        now = found.pop(self._name, time.time())
        return any(x.startswith(kind) and now - at < LAPSE_SECONDS for x, at in found.items())

    @contextmanager
    def held(self) -> Iterator["_Lease"]:
        def keep_renewing() -> None:
            while not done.wait(RENEWAL_SECONDS):
                with suppress(OSError):
                    self.renew()

        self.renew()
        done, thread = threading.Event(), threading.Thread(target=keep_renewing, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            done.set()
            thread.join()
            with suppress(OSError, AccessError):  # It then lapses.
                self._bucket.delete([f"leases/{self._name}"])


@contextmanager
def writing(bucket: Bucket) -> Iterator[None]:
    """Wait for any clean-up to end. None deletes anything within this block."""
    if _held.get():
        yield
        return
    with _Lease(bucket, "writing").held() as lease:
        if lease.others("cleaning"):
            status(f"Waiting for the clean-up of {bucket.address}.")
            while lease.others("cleaning"):
                time.sleep(0.5)
        token = _held.set(True)
        try:
            yield
        finally:
            _held.reset(token)


@contextmanager
def cleaning(bucket: Bucket) -> Iterator[Callable[[], bool] | None]:
    """Yield None if a worker is writing. Otherwise yield a test of whether writers still keep away."""
    with _Lease(bucket, "cleaning").held() as lease:
        yield None if lease.others("writing") else lease.is_fresh
