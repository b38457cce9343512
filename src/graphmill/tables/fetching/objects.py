"""Downloads a bucket's object, or all under a prefix, into the store. What a copy has already is reused."""

import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath

from graphmill.runtime.addresses import credentials
from graphmill.runtime.bucket import AccessError, Bucket, Listed
from graphmill.runtime.disk import require_disk
from graphmill.runtime.errors import InputError, reword
from graphmill.runtime.progress import Bar
from graphmill.store.copies import Copies, Copy
from graphmill.store.delta_log import LOG, read_log
from graphmill.store.durable import link_or_copy
from graphmill.store.keys import key_of
from graphmill.store.store import Store

AT_ONCE = 4


def _objects(bucket: Bucket) -> list[Listed]:
    """List what the address holds, without the empty objects that some tools leave for folders."""
    try:
        found = [each for each in bucket.listing() if each.name]
    except AccessError:  # A key may be allowed to read an object, but not to list the bucket.
        with suppress(AccessError):
            if lone := bucket.find(""):
                return [lone]
        raise
    folders = {str(parent) for each in found for parent in PurePosixPath(each.name).parents}
    found = [x for x in found if x.size or (x.name not in folders and "." in x.name)]
    for each in (x for x in found if x.name in folders or ".." in x.name.split("/")):
        raise InputError(f"{bucket.address}/{each.name} cannot be kept as a file. Rename it.")
    if not (found := found or list(filter(None, [bucket.find("")]))):
        raise InputError(f"{bucket.address} holds nothing. Check the address.")
    return found


def _refuse_partition(address: str) -> None:
    """Refuse a partition of a Delta table, whose copy would lack the log of which files count."""
    top = re.sub(r"(/[^/]+=[^/]*)+$", "", address)
    with suppress(AccessError):
        if top != address and Bucket(top).listing(LOG):
            raise InputError(f"{address} is a partition of a Delta table. Name the table, {top}.")


def _removed(folder: Path, names: Collection[str]) -> set[str]:
    """Return the Parquet files that their Delta tables no longer hold. `folder` has the logs."""
    removed = set[str]()
    for table in {name.partition(f"/{LOG}/")[0] for name in names if f"/{LOG}/" in name}:
        live = read_log(folder / table).files
        parts = (x for x in names if x.startswith(f"{table}/") and x.endswith(".parquet"))
        removed |= {x for x in parts if f"/{LOG}/" not in x and folder / x not in live}
    return removed


def fetch_objects(store: Store, address: str) -> Path:
    """Download the address into the store, and return the copy, which is named after its last part."""
    bucket, top = Bucket(address), address.rstrip("/").rpartition("/")[2]
    _refuse_partition(bucket.address)
    copies = Copies(store, [bucket.address, credentials("AWS_ENDPOINT")])
    with copies.lock, store.scratch() as scratch:
        listed = {str(PurePosixPath(top, each.name)): each for each in _objects(bucket)}
        files, folder = {name: (x.size, x.tag) for name, x in listed.items()}, scratch / "copy"
        earlier, stamp = copies.all(), key_of(files)
        if same := next((x for x in earlier if x.stamp == stamp and copies.use(x)), None):
            return same.folder / top
        known = {
            name: copy.folder / name
            for copy in earlier
            for name in files
            if copy.files.get(name) == files[name] and copy.is_intact(name)
        }

        def fetch(name: str) -> int:
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            if name in known:
                link_or_copy(known[name], path)
                return 0
            bucket.download(listed[name].name, path, listed[name].tag)
            return listed[name].size

        def fetch_all(names: Collection[str]) -> None:
            size = sum(listed[name].size for name in names if name not in known)
            require_disk(scratch, size, f"Fetching {bucket.address}")
            with ThreadPoolExecutor(AT_ONCE) as pool, Bar("fetch", max(1, size)) as bar:
                for done in pool.map(fetch, names):
                    bar.advance(done)

        if logs := {name for name in files if f"/{LOG}/" in name}:
            fetch_all(logs)
        try:
            removed = _removed(folder, files)
        except InputError as error:
            reword(error, lambda text: text.replace(str(folder / top), bucket.address))
            raise
        files = {name: each for name, each in files.items() if name not in removed}
        fetch_all([name for name in files if name not in logs])
        return copies.keep(Copy(folder, files, stamp)).folder / top
