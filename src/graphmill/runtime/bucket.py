"""Reads and writes the objects under one `s3://` address. Its errors name their cause, and no secret."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from graphmill.runtime.addresses import require_extra
from graphmill.runtime.aws_settings import aws_settings
from graphmill.runtime.errors import ChangedInputError, InputError
from graphmill.runtime.memory import MIB

CHUNK_BYTES, MOST_CHUNKS, RETRIES = 8 * MIB, 9000, 6
STALL, RETRYING = timedelta(minutes=5), timedelta(minutes=15)
"""A request fails if nothing arrives for the first span, and is tried again within the second."""


class AccessError(InputError):
    """The server refused the credentials, or what was asked with them."""


class Listed(NamedTuple):
    name: str
    size: int
    tag: str
    """It changes whenever the content does."""
    written: float
    """This is in seconds, by the server's clock."""


def _listed(name: str, found: Any) -> Listed:
    return Listed(name, found["size"], found["e_tag"], found["last_modified"].timestamp())


@lru_cache(8)
def _client(bucket: str, settings: tuple[tuple[str, str], ...], process: int) -> Any:
    from obstore.store import S3Store

    config: Any = dict(settings)
    options: Any = {
        "allow_http": config.get("endpoint", "").startswith("http://"),
        "read_timeout": STALL,
        "timeout": timedelta(days=7),  # It covers a whole body, which may take any time.
    }
    retries: Any = {"max_retries": RETRIES, "retry_timeout": RETRYING}
    return S3Store(bucket, config=config, client_options=options, retry_config=retries)


class Bucket:
    """Names are relative to the address. The name "" is the object at the address itself."""

    def __init__(self, address: str) -> None:
        require_extra("obstore", "s3", address)
        self.address = address.rstrip("/")
        bucket, _, self._prefix = self.address.removeprefix("s3://").partition("/")
        if not re.fullmatch(r"[\w.-]+", bucket):
            raise InputError(f"{address} names no bucket. Write it as s3://BUCKET/PATH.")
        settings = aws_settings(address)
        with self._request(""):
            self._client = _client(bucket, tuple(settings.items()), os.getpid())

    def _key(self, name: str) -> str:
        return f"{self._prefix}/{name}".strip("/")

    @contextmanager
    def _request(self, name: str) -> Iterator[None]:
        """Turn the client's errors into ours. An answer can quote a token, so only its code is passed on."""
        from obstore import exceptions

        place = f"{self.address}/{name}".rstrip("/")
        try:
            yield
        except (exceptions.BaseError, FileNotFoundError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            text = str(error)
            code = found[1] if (found := re.search(r"<Code>(\w+)", text)) else ""
            if code == "NoSuchBucket":
                raise InputError(f"{place}: there is no such bucket.") from None
            if isinstance(error, exceptions.PreconditionError | FileNotFoundError):
                message = f"{place} changed while it was being read. Run again."
                raise ChangedInputError(message) from None
            if isinstance(error, exceptions.InvalidPathError | ValueError):
                raise InputError(f"{place} is no valid name of an object.") from None
            if re.search(r"\b40[013] [A-Z]|without LOCATION", text):
                reason = f" ({code})" if code else ""
                raise AccessError(
                    f"{place}: access was refused{reason}. Check AWS_ACCESS_KEY_ID, "
                    "AWS_SECRET_ACCESS_KEY and AWS_REGION, and what that key may do."
                ) from None
            cause = (
                f"the server answered {code}" if code else "the connection failed or was dropped"
            )
            message = f"{place}: {cause}. Check AWS_ENDPOINT_URL, and run again."
            raise ConnectionError(message) from None

    def listing(self, folder: str = "") -> list[Listed]:
        """Return every object below a folder, by its name within that."""
        key = self._key(folder)
        with self._request(folder):
            found = [each for page in self._client.list(key or None) for each in page]
        return [_listed(x["path"][len(key) :].lstrip("/"), x) for x in found]

    def find(self, name: str) -> Listed | None:
        with self._request(name):
            try:
                found = self._client.head(self._key(name)) if self._key(name) else None
            except FileNotFoundError:
                return None
        return found and _listed(name, found)

    def marks(self, name: str) -> dict[str, str] | None:
        """Return an object's metadata, or None if there is no such object."""
        with self._request(name):
            try:
                return dict(self._client.get(self._key(name), options={"head": True}).attributes)
            except FileNotFoundError:
                return None

    def read(self, name: str) -> tuple[bytes, str] | None:
        """Return a small object's content and tag, or None if there is no such object."""
        with self._request(name):
            try:
                found = self._client.get(self._key(name))
            except FileNotFoundError as error:
                if "NoSuchBucket" in str(error):
                    raise
                return None
            tag = found.meta["e_tag"]
            return bytes(found.bytes()), tag

    def download(self, name: str, path: Path, tag: str | None = None) -> str:
        """Write an object to `path`, and return its checksum. If a `tag` is given, it must still match.

        The client resumes a dropped download only for a while after it began. After that, this loop does.
        """
        digest, options = xxhash.xxh3_128(), dict[str, Any]({"if_match": tag} if tag else {})
        with path.open("wb") as file:
            while True:
                start = file.tell()
                try:
                    with self._request(name):
                        found = self._client.get(self._key(name), options=options)
                        options = {"if_match": found.meta["e_tag"]}
                        for chunk in found.stream(MIB):
                            file.write(chunk)
                            digest.update(chunk)
                    return digest.hexdigest()
                except ConnectionError:
                    if file.tell() == start:
                        raise
                    options["range"] = {"offset": file.tell()}

    def upload(self, name: str, path: Path, marks: dict[str, str] | None = None) -> None:
        """Copy a file, which appears whole or not at all."""
        chunk = max(CHUNK_BYTES, path.stat().st_size // MOST_CHUNKS)
        with self._request(name):
            key = self._key(name)
            self._client.put(key, path, attributes=marks, chunk_size=chunk, max_concurrency=2)

    def write(self, name: str, data: bytes) -> None:
        with self._request(name):
            self._client.put(self._key(name), data, use_multipart=False)

    def delete(self, names: list[str]) -> None:
        with self._request(""):
            self._client.delete(list(map(self._key, names)))

    def write_if(self, name: str, data: bytes, tag: str | None) -> bool:
        """Write an object only if it still has this `tag` or, given none, does not exist."""
        from obstore import exceptions

        with self._request(name):
            try:
                self._client.put(self._key(name), data, mode={"e_tag": tag} if tag else "create")
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
                return False
        return True
