"""Copying an object, or all those under a prefix. One that an earlier copy has is not fetched again."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from graphmill.runtime.addresses import credentials
from graphmill.runtime.bucket import Bucket, Listed
from graphmill.runtime.disk import require_disk
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import Bar
from graphmill.store.copies import Copies, Copy
from graphmill.store.durable import link_or_copy
from graphmill.store.store import Store

AT_ONCE = 4


def _objects(bucket: Bucket) -> list[Listed]:
    """List what the address holds, without the empty objects that some tools leave for folders."""
    found = [each for each in bucket.listing() if each.name]
    folders = {str(parent) for each in found for parent in PurePosixPath(each.name).parents}
    found = [x for x in found if x.size or (x.name not in folders and "." in x.name)]
    for each in (x for x in found if x.name in folders or ".." in x.name.split("/")):
        raise InputError(f"{bucket.address}/{each.name} cannot be kept as a file. Rename it.")
    if not (found := found or list(filter(None, [bucket.find("")]))):
        raise InputError(f"{bucket.address} holds nothing. Check the address.")
    return found


def fetch_objects(store: Store, address: str) -> Path:
    """Return the local file or folder, which has the same name as the address's last part."""
    bucket, top = Bucket(address), address.rstrip("/").rpartition("/")[2]
    copies = Copies(store, [bucket.address, credentials("AWS_ENDPOINT")])
    with copies.lock, store.scratch() as scratch:
        listed = {str(PurePosixPath(top, each.name)): each for each in _objects(bucket)}
        new = Copy(scratch / "copy", {name: (x.size, x.tag) for name, x in listed.items()})
        earlier = copies.all()
        if same := next((x for x in earlier if x.files == new.files and copies.use(x)), None):
            return same.folder / top
        known = {
            name: copy.folder / name
            for copy in earlier
            for name in new.files
            if copy.files.get(name) == new.files[name] and copy.is_intact(name)
        }

        def fetch(name: str) -> int:
            (path := new.folder / name).parent.mkdir(parents=True, exist_ok=True)
            if name in known:
                link_or_copy(known[name], path)
                return 0
            bucket.download(listed[name].name, path, listed[name].tag)
            return listed[name].size

        size = sum(each.size for name, each in listed.items() if name not in known)
        require_disk(scratch, size, f"Fetching {bucket.address}")
        with ThreadPoolExecutor(AT_ONCE) as pool, Bar("fetch", max(1, size)) as bar:
            for done in pool.map(fetch, listed):
                bar.advance(done)
        return copies.keep(new).folder / top
