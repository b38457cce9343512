"""Copies artifacts and model versions between a store and its mirror in a bucket, which holds:

    files/CHECKSUM               the content of every file, once
    artifacts/STAGE-KEY.json     an artifact's manifest
    models/NAME/3.json           a version's manifest
    models/NAME/promoted.json    and jobs/KEY.json, as in the store
    ledger/NAME/…                as in the store
    work/STAGE-KEY/…             a running stage's last checkpoint
    leases/…                     who is writing or cleaning just now

A manifest is written after its files, and only if none is there. So whatever has one is whole, and of
two workers that race for a version's number, one is told that it lost.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from graphmill.runtime.bucket import Bucket
from graphmill.runtime.disk import require_disk
from graphmill.runtime.errors import ChangedInputError, InputError
from graphmill.runtime.progress import note
from graphmill.store.artifacts import MANIFEST, Artifact, FileFacts, open_artifact, read_manifest
from graphmill.store.durable import link_or_copy, sync
from graphmill.store.keys import checksum
from graphmill.store.leases import writing
from graphmill.store.ownership import KEY, VERSION_NUMBER

AT_ONCE = 2
"""This many files are on their way at a time."""

_damaged: set[tuple[str, str]] = set()
"""The files of these manifests turned out to be lost or changed, so they are written again."""
_local_files: dict[tuple[Path, str], Path] = {}
"""This has where a store was last seen to hold the file with some checksum."""


def _is_plain_file(entry: tuple[str, FileFacts]) -> bool:
    """Return whether a manifest's entry names a checksum, and a file directly within its folder."""
    name, file = entry
    is_plain = Path(name).name == name and name not in ("..", MANIFEST)
    return is_plain and bool(KEY.fullmatch(file["xxh3"]))


class Mirror:
    """Downloads and uploads the folders of the store at `root`, from and to the bucket at `address`."""

    def __init__(self, root: Path, address: str) -> None:
        self._root, self.bucket = root, Bucket(address)

    def name_of(self, path: Path) -> str:
        """Return the name of a folder's manifest, or of a record."""
        return path.relative_to(self._root).as_posix().removesuffix(".json") + ".json"

    def has(self, folder: Path) -> bool:
        name = self.name_of(folder)
        return (self.bucket.address, name) not in _damaged and bool(self.bucket.find(name))

    def version_numbers(self, model: str) -> list[int]:
        names = (each.name.removesuffix(".json") for each in self.bucket.listing(f"models/{model}"))
        return sorted(int(each) for each in names if VERSION_NUMBER.fullmatch(each))

    def model_names(self) -> list[str]:
        return sorted({each.name.partition("/")[0] for each in self.bucket.listing("models")})

    def remember(self, artifact: Artifact) -> None:
        """Note an artifact's files, so that another which shares them need not fetch them."""
        for name, file in artifact.files.items():
            _local_files[self._root, file["xxh3"]] = artifact / name

    def _fetch(self, path: Path, file: FileFacts) -> bool:
        local = _local_files.get((self._root, file["xxh3"]))
        if local and local.is_file() and checksum(local) == file["xxh3"]:
            link_or_copy(local, path)
            return True
        try:
            found = self.bucket.download(f"files/{file['xxh3']}", path)
        except ChangedInputError:
            return False
        sync(path)
        os.utime(path, ns=(file["mtime_ns"], file["mtime_ns"]))  # or each use would hash it again
        return found == file["xxh3"]

    def pull(self, folder: Path, staging: Path) -> bool:
        """Copy an artifact or a version into `staging`. Returns whether the bucket has all of it."""
        name = self.name_of(folder)
        if (self.bucket.address, name) in _damaged or not (found := self.bucket.read(name)):
            return False
        (staging / MANIFEST).write_bytes(found[0])
        manifest = read_manifest(staging)
        if manifest and all(map(_is_plain_file, manifest["files"].items())):
            files = manifest["files"]
            size = sum(file["bytes"] for file in files.values())
            require_disk(staging, size, f"Fetching {folder.name}")
            with ThreadPoolExecutor(AT_ONCE) as pool:
                fetched = list(pool.map(lambda x: self._fetch(staging / x, files[x]), files))
            if all(fetched) and open_artifact(staging):
                sync(staging / MANIFEST)
                return True
        note(f"{self.bucket.address}/{name} is damaged, or has lost a file, so it is not used.")
        _damaged.add((self.bucket.address, name))
        return False

    def send(self, path: Path, digest: str, again: bool = False) -> None:
        """Upload a file under its checksum, unless the bucket has it."""
        if again or not self.bucket.find(f"files/{digest}"):
            self.bucket.upload(f"files/{digest}", path)

    def push(self, source: Path, folder: Path) -> bool:
        """Upload the folder `source` under `folder`'s name. Returns False if another worker was first."""
        name, manifest = self.name_of(folder), read_manifest(source)
        if not manifest:
            raise InputError(f"{source} is damaged. Run the job again.")
        mends = (self.bucket.address, name) in _damaged and manifest["stage"] != "register"

        def send(file: str) -> None:
            self.send(source / file, manifest["files"][file]["xxh3"], mends)

        with writing(self.bucket), ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(send, manifest["files"]))
            if not mends:
                return self.bucket.write_if(name, (source / MANIFEST).read_bytes(), None)
            self.bucket.write(name, (source / MANIFEST).read_bytes())
        _damaged.remove((self.bucket.address, name))
        return True
