"""Parses the addresses of buckets and databases, and keeps the credentials that go with them.

Credentials stay in this process's memory. Only an address without them is ever passed on.
"""

import os
import re
import shlex
from collections.abc import Mapping
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from graphmill.runtime.errors import InputError

_ADDRESS = re.compile(r"(?is)(?:jdbc:)?(s3|postgres|postgresql)(?:\+\w+)?://?(.*)")
_HOST = r"(?:\[[^\]]*\]|[^:/?,\[\]]*)(?::\d*)?"
_LOCATION = re.compile(rf"{_HOST}(?:,{_HOST})*(?:/[^?]*)?\??")
"""What follows the user in an address: hosts with their ports, and a database."""
_SECRET = re.compile(r"(?i)[\w-]*(password|secret|token|signature|scram_\w+_key)[\w-]*")
"""The names of the parameters that are secret, such as `sslpassword`."""
_OTHER_SECRET = re.compile(r"(?is)[\w+:-]+://?[^/:]*:.*@.*|(?:.*[\s;?&])?(?:\w*password|pwd)\s*=.*")
"""An address of any other kind, or a connection string, that holds a password."""

_secrets: dict[str, dict[str, str]] = {}
_from_block: dict[str, str] = {}


def address_of(value: object) -> str | None:
    """Return the address that a text or a path spells, or None. A `Path` has lost one of its slashes."""
    found = _ADDRESS.fullmatch(str(value)) if isinstance(value, str | Path) else None
    if not found:
        return None
    return f"{'s3' if found[1].lower() == 's3' else 'postgresql'}://{found[2]}"


def is_bucket(value: object) -> bool:
    return (address_of(value) or "").startswith("s3:")


def shown(path: object) -> str:
    return address_of(path) or str(path)


def lies_in(address: str, other: str) -> bool:
    return f"{address}/".startswith(other.rstrip("/") + "/")


def _split(address: str) -> tuple[str, str, str]:
    """Return a database address's user and password, its location, and its query.

    Users seldom escape a password, so it may hold `@`, `/` and `?`. A parameter's value may too.
    """
    rest = address.partition("://")[2]
    for end in [*(each.start() for each in re.finditer(r"\?[\w%]+=", rest)), len(rest)]:
        login, _, location = rest[:end].rpartition("@")
        if ":" not in login and "/" in login:  # The `@` is in the database's name.
            login, at, location = rest[:end].partition("@")
            login, location = ("", login + at + location) if "/" in login else (login, location)
        if "/" not in location and re.search(r"@.*/", login):
            break  # It could be the password or the database that has the last `@`.
        if _LOCATION.fullmatch(location):
            return login, location.rstrip("?"), rest[end + 1 :]
    raise InputError(
        "The address is not of the form postgresql://USER@HOST:PORT/DATABASE. Give its password in "
        "PGPASSWORD, and write an @ in the database's name as %40."
    )


def _parameters(query: str) -> list[tuple[str, str]]:
    """Return a query's names and values as they are written. An `&` that starts no name is a value's."""
    pairs = (each.partition("=") for each in re.split(r"&(?=[\w%.-]+=)", query.rstrip("&")) if each)
    return [(name, value) for name, _, value in pairs]


def _split_secrets(value: Any) -> tuple[Any, dict[str, str]]:
    """Return an address without its secrets, and those by their parameters' names."""
    if not (address := address_of(value)):
        if isinstance(value, str | Path) and _OTHER_SECRET.fullmatch(str(value)):
            raise InputError(
                "The data's address holds a password, and is of no kind that graphmill reads. Write "
                "it as postgresql://USER@HOST/DATABASE, and give the password in PGPASSWORD."
            )
        return value, {}
    if is_bucket(address):
        names = (name for name, _ in _parameters(address.partition("?")[2]))
        if re.match(r"s3://[^/]*:.*@", address) or any(map(_SECRET.fullmatch, names)):
            raise InputError(
                "An s3:// address takes no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        return address, {}
    login, location, query = _split(address)
    user, _, password = login.partition(":")
    secrets, kept = {"password": unquote(password)} if password else {}, []
    for name, text in _parameters(query):
        if _SECRET.fullmatch(unquote(name)):
            secrets[unquote(name).lower()] = unquote(text)
        else:
            kept.append(f"{name}={text}")
    front = user.replace("@", "%40") + "@" if user else ""
    clean = f"postgresql://{front}{location.replace('@', '%40')}"
    return f"{clean}?{'&'.join(kept)}" if kept else clean, secrets


def without_password(value: Any) -> Any:
    """Return an address without its secrets, which are kept for connecting. Anything else is unchanged."""
    clean, secrets = _split_secrets(value)
    if secrets:
        _secrets[clean] = secrets
    return clean


def redacted(text: str) -> str:
    """Hide whatever looks like a password in a message, which may quote any of the user's words."""
    text = re.sub(r"(\w://?[^/:\s]*:)\S*@", r"\1***@", text)
    return re.sub(r"(?i)((?:password|secret|scram_\w+_key)=)[^&\s]+", r"\1***", text)


def refuse_password(value: Any, key: str) -> None:
    """Refuse an address with a secret in a place that keeps it, such as a job file or a deployment."""
    if secrets := _split_secrets(value)[1]:
        variable = "PGSSLPASSWORD" if "sslpassword" in secrets else "PGPASSWORD"
        raise InputError(f"{key} holds a password. Give that in {variable}, or in a Prefect block.")


def parameters_in(address: str) -> set[str]:
    """Return libpq's names for all that a database's address sets."""
    login, location, query = _split(address)
    hosts, _, database = location.partition("/")
    parts = {
        "user": login,
        "host": re.sub(r":\d*$", "", hosts),
        "port": re.search(r":\d+(,|$)", hosts),
        "dbname": database,
    }
    return {name for name, part in parts.items() if part} | {x for x, _ in _parameters(query)}


def secrets_of(address: str) -> dict[str, str]:
    """Return the secrets that `without_password` took out of this address."""
    return _secrets.get(address, {})


def use_credentials(variables: Mapping[str, str]) -> None:
    """Use a Prefect block's variables in place of the environment's, in this process, until the next call."""
    _from_block.clear()
    _from_block.update(variables)


def from_block() -> dict[str, str]:
    return {name: value for name, value in _from_block.items() if value}


def credentials(prefix: str) -> dict[str, str]:
    """Return the variables whose names start with `prefix`, and are not empty."""
    variables = {**os.environ, **_from_block}
    return {name: value for name, value in variables.items() if name.startswith(prefix) and value}


def require_extra(module: str, extra: str, what: str) -> None:
    """Refuse work that lacks an extra. The remedy names its packages, since graphmill is on no index."""
    if not find_spec(module):
        listed = (each.partition(";") for each in metadata.requires("graphmill") or ())
        packages = [name.strip() for name, _, marker in listed if f'extra == "{extra}"' in marker]
        command = shlex.join(["pip", "install", *packages])
        raise InputError(f"{what} needs the {extra} extra. Install it with `{command}`.")
