"""Addresses of buckets and databases, and the credentials that go with them.

Credentials stay in this process's memory. Only an address without them is ever passed on.
"""

import os
import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from graphmill.runtime.errors import InputError

_ADDRESS = re.compile(r"(?is)(s3|postgres|postgresql)(?:\+\w+)?://?(.*)")
_IN_FRONT = re.compile(r"(?s)^(\w+://[^:/@]*):(?!\d*[/?])(.*)@")
_IN_QUERY = re.compile(r"(?i)(?<=[?&])password=([^&]*)&?")

_passwords: dict[str, str] = {}
_from_block: dict[str, str] = {}


def address_of(value: object) -> str | None:
    """Return the address that a text or a path spells, or None. A `Path` has lost one of its slashes."""
    if not (isinstance(value, str | Path) and (found := _ADDRESS.fullmatch(str(value)))):
        return None
    return f"{'s3' if found[1].lower() == 's3' else 'postgresql'}://{found[2]}"


def is_bucket(value: object) -> bool:
    return (address_of(value) or "").startswith("s3:")


def shown(path: object) -> str:
    return address_of(path) or str(path)


def lies_in(address: str, other: str) -> bool:
    return f"{address}/".startswith(other.rstrip("/") + "/")


def without_password(value: Any) -> Any:
    """Return an address without its password, which is kept for connecting. Anything else is unchanged."""
    if not (address := address_of(value)):
        return value
    front = _IN_FRONT.match(address.partition("?password=")[0].partition("&password=")[0])
    if front and is_bucket(address):
        raise InputError(
            "An s3:// address takes no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    address = f"{front[1]}@{address[front.end() :]}" if front else address
    query = _IN_QUERY.search(address)
    address = _IN_QUERY.sub("", address).rstrip("?&")
    if password := front[2] if front else query and query[1]:
        _passwords[address] = unquote(password)
    return address


def use_credentials(variables: Mapping[str, str]) -> None:
    """Let these stand in for the environment's variables, until the next call."""
    _from_block.clear()
    _from_block.update(variables)


def credentials(prefix: str) -> dict[str, str]:
    """Return the variables whose names start with `prefix`, and are not empty."""
    return {x: y for x, y in {**os.environ, **_from_block}.items() if x.startswith(prefix) and y}


def password_for(address: str) -> str | None:
    return _passwords.get(address) or credentials("PG").get("PGPASSWORD")


def require_extra(module: str, extra: str, what: str) -> None:
    if not find_spec(module):
        raise InputError(f"{what} needs the {extra} extra: pip install 'graphmill[{extra}]'.")
