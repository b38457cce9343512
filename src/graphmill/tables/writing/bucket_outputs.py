"""Delivers results to files or `s3://` addresses. An object is replaced only if graphmill wrote it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphmill.runtime.addresses import is_bucket, lies_in, shown
from graphmill.runtime.bucket import Bucket
from graphmill.runtime.errors import InputError
from graphmill.store.keys import key_of
from graphmill.store.store import Store
from graphmill.tables.fetching.local import fetched_addresses
from graphmill.tables.writing.own_outputs import recall_output, remember_output

MARK = "graphmill-made-from"


def check_address(address: str, flag: str, remote: str | None) -> None:
    for other in filter(None, [*fetched_addresses(), remote]):
        if lies_in(address, other):
            what = "the remote store" if other == remote else "the input"
            raise InputError(f"{flag} {address} lies in {what} {other}. Name another place.")
    bucket = Bucket(address)
    bucket.listing()  # unlike `marks`, this fails if the bucket is missing or the key is wrong
    if (marks := bucket.marks("")) is not None and MARK not in marks:
        raise InputError(f"{flag} {address} exists, and graphmill did not write it. Name another.")


def holds(store: Store, out: Path, made_from: list[str]) -> bool:
    """Return whether a file or an object is still the result that was made from these things."""
    if not is_bucket(out):
        return recall_output(store, out) == made_from
    return (Bucket(shown(out)).marks("") or {}).get(MARK) == key_of(made_from)


@contextmanager
def delivering(store: Store, out: Path, made_from: list[str]) -> Iterator[Path]:
    """Yield the local path to write a result to. Then upload it, or record the file in the store."""
    if not is_bucket(out):
        yield out
        remember_output(store, out, made_from)
        return
    with store.scratch() as scratch:
        path = scratch / f"result{out.suffix}"
        yield path
        Bucket(shown(out)).upload("", path, {MARK: key_of(made_from)})
