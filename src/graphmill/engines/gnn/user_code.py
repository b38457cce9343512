"""Imports the network class that the user names, which runs the user's code, and checksums its files.

It may extend `sys.path` and PYTHONPATH, and it drops edited modules from `sys.modules`.
"""

import ast
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import reduce
from importlib import import_module, invalidate_caches, metadata
from pathlib import Path
from typing import Any

from graphmill.engines.gnn.config import BUILT_IN, NETWORK
from graphmill.runtime.errors import InputError, first_line
from graphmill.store.keys import checksum, key_of
from graphmill.workers.placement import user_code

_imported: dict[str, dict[Path, str]] = {}
"""The checksums that each named class's files had when it was imported."""


@dataclass(frozen=True)
class NetworkCode:
    name: str
    checksum: str | None = None
    """A built-in network has none, and neither has a class that was typed into a notebook."""
    build: Callable[[int, int], Any] | None = None
    """The user's class."""


_named = ContextVar[NetworkCode | None]("named network", default=None)


@contextmanager
def naming(code: NetworkCode | None) -> Iterator[None]:
    """Record the network that the user has named. Within the block, models may run that code and no other."""
    token = _named.set(code)
    try:
        yield
    finally:
        _named.reset(token)


def named_network() -> NetworkCode | None:
    return _named.get()


def make_importable(folder: Path) -> None:
    """Add a job file's folder to `sys.path` and to PYTHONPATH, which scheduled runs inherit."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        paths = os.environ.get("PYTHONPATH"), str(folder)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


@contextmanager
def blaming(name: str, action: str) -> Iterator[None]:
    """Turn an error in the user's code into a short one that says where it happened."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        user_frames = [frame for frame in frames if _is_users(Path(frame.filename))]
        last = user_frames[-1] if user_frames else None
        place = f" ({last.filename}, line {last.lineno})" if last else ""
        text = first_line(f"{type(error).__name__}: {error}")
        raise InputError(f"--network {name}: {action} failed{place}. {text}.") from error


def _is_installed(file: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def _is_users(file: Path) -> bool:
    libraries = Path(ast.__file__).parent, Path(__file__).parents[2]
    return file.is_file() and not (_is_installed(file) or any(map(file.is_relative_to, libraries)))


def _imports(file: Path, module: str) -> Iterator[str]:
    """Yield the full name of all that a file imports, wherever in it the import stands."""
    package = module.split(".")[: None if file.name == "__init__.py" else -1]
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            base += [node.module] if node.module else []
            yield from (".".join([*base, alias.name]) for alias in node.names)


def _project_files(module: str, file: Path) -> dict[str, Path]:
    """Follow a module's imports through the folder that it was imported from.

    The source is read, because `sys.modules` also holds whatever else this process has imported.
    """
    root = file.parents[module.count(".") + (file.name == "__init__.py")]
    found, pending = {module: file}, [module, *_imports(file, module)]
    while pending:
        name = pending.pop()
        pending += filter(None, [name.rpartition(".")[0]])
        path = root.joinpath(*name.split("."))
        for candidate in (path / "__init__.py", path.with_suffix(".py")):
            if name not in found and candidate.is_file():
                found[name] = candidate
                with suppress(SyntaxError):  # an import that never runs may name a broken file
                    pending += _imports(candidate, name)
    return found


def _checksummed(name: str, build: Any, *modules: str) -> NetworkCode:
    """Hash the source of a class's modules or, for installed packages, their versions."""
    files, versions = dict[str, Path](), {}
    for module in dict.fromkeys([*modules, getattr(build, "__module__", modules[0])]):
        file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
        if _is_installed(file):
            owners = metadata.packages_distributions().get(module.split(".")[0], [])
            versions[module] = sorted(map(metadata.version, owners)) or [checksum(file)]
        elif file.suffix == ".py" and file.is_file():
            files |= _project_files(module, file)
    sums = _imported[name] = {file: checksum(file) for file in files.values()}
    for module, file in (each for each in files.items() if each[0] != "__main__"):
        place = module.replace(".", "/") + ("/__init__.py" if file.name == "__init__.py" else ".py")
        user_code[place] = file.read_bytes()
    code = {module: sums[file] for module, file in sorted(files.items())}
    return NetworkCode(name, key_of(code, versions) if code or versions else None, build)


def _forget_if_edited(name: str) -> None:
    """Drop a class's modules from `sys.modules` if their files changed, so that it is imported afresh."""
    files = _imported.get(name, {})
    if any(not file.is_file() or checksum(file) != old for file, old in files.items()):
        paths = set(map(str, files))
        for module, loaded in list(sys.modules.items()):
            if module != "__main__" and getattr(loaded, "__dict__", {}).get("__file__") in paths:
                del sys.modules[module]


def import_network(network: str | type) -> NetworkCode:
    """Import the class that the user has named. Never call this with a name from a manifest."""
    if isinstance(network, type):
        name = f"{network.__module__}:{network.__qualname__}"
        return _checksummed(name, network, network.__module__)
    if not NETWORK.holds(network):
        raise InputError(f"--network is {network!r}, but must be {NETWORK.expected}.")
    if (named := named_network()) and named.name == network:
        return named  # an edit during a job must not change what the job records
    if network in BUILT_IN:
        return NetworkCode(network)
    module, attributes = network.split(":")
    here = str(Path.cwd())
    if here not in sys.path:
        sys.path.append(here)
    invalidate_caches()
    _forget_if_edited(network)
    with blaming(network, f"importing {module}"):
        try:
            loaded = import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            raise InputError(
                f"--network {network}: there is no module {module} in {here} or on Python's path. "
                "Run the command in the folder that holds it, or set PYTHONPATH."
            ) from None
        build = reduce(getattr, attributes.split("."), loaded)
    return _checksummed(network, build, module)
