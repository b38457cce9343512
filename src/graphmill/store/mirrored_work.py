"""Keeps a running stage's last checkpoint in a bucket, so that another machine can go on from it.

`work/STAGE-KEY/` has each file under its checksum, and `index.json`, which is written last, with their names.
"""

import json
import re
import time
from contextlib import suppress
from pathlib import Path

from graphmill.runtime.bucket import AccessError, Bucket
from graphmill.runtime.errors import ChangedInputError
from graphmill.runtime.progress import Listener, note
from graphmill.store.keys import checksum
from graphmill.store.ownership import KEY

EVERY_SECONDS, WORK_PER_UPLOAD = 60.0, 10
"""Uploads are so far apart, and further if they would otherwise take over a tenth of the time."""
INDEX = "index.json"
_PLACE = re.compile(r"(\d+/)?\w[\w.-]*")


class MirroredWork(Listener):
    """Uploads after an epoch, which is when a work area holds a whole checkpoint."""

    def __init__(self, bucket: Bucket, folder: Path) -> None:
        self._bucket, self._folder, self._prefix = bucket, folder, f"work/{folder.name}"
        self._due = time.monotonic() + EVERY_SECONDS

    def _stored(self) -> set[str]:
        return {each.name for each in self._bucket.listing(self._prefix)}

    def _delete(self, names: set[str]) -> None:
        with suppress(AccessError):  # Clean-up then sees to them.
            if names:
                self._bucket.delete([f"{self._prefix}/{name}" for name in sorted(names)])

    def _push(self) -> None:
        paths = (x for x in self._folder.rglob("*") if x.is_file())
        places = (each.relative_to(self._folder).as_posix() for each in paths)
        files = {x: checksum(self._folder / x) for x in places if _PLACE.fullmatch(x)}
        stored = self._stored()
        for place in (each for each in files if files[each] not in stored):
            self._bucket.upload(f"{self._prefix}/{files[place]}", self._folder / place)
        self._bucket.write(f"{self._prefix}/{INDEX}", json.dumps(files).encode())
        self._delete(stored - {INDEX, *files.values()})

    def learned(self, losses: list[float], scores: list[float | None]) -> None:
        if (began := time.monotonic()) >= self._due and self._folder.is_dir():
            try:
                self._push()
            except OSError as error:
                note(f"The checkpoint was not mirrored, and training goes on. {error}")
            now = time.monotonic()
            self._due = now + max(EVERY_SECONDS, WORK_PER_UPLOAD * (now - began))

    def pull(self, staging: Path) -> bool:
        """Download the checkpoint into a new folder. Return whether there was a whole one."""
        if not (found := self._bucket.read(f"{self._prefix}/{INDEX}")):
            return False
        with suppress(ValueError, TypeError, AttributeError, ChangedInputError):
            for place, digest in json.loads(found[0]).items():
                if not (_PLACE.fullmatch(place) and KEY.fullmatch(digest)):
                    return False
                (staging / place).parent.mkdir(parents=True, exist_ok=True)
                if self._bucket.download(f"{self._prefix}/{digest}", staging / place) != digest:
                    return False
            return staging.is_dir()
        return False

    def drop(self) -> None:
        if self._folder.is_dir():
            self._delete(self._stored())
