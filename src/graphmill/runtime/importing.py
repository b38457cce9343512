"""Imports a library without the optional ones that it would load, if no user's code shares the process."""

import sys
from importlib import import_module
from types import ModuleType

is_command = False
"""The command line sets this. A user's own program may want the library's optional parts."""


def import_without(name: str, *optional: str) -> ModuleType:
    """Import a module as if some others were not installed. They can be imported afterwards."""
    hidden = [each for each in optional if is_command and each not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        return import_module(name)
    finally:
        for each in hidden:
            del sys.modules[each]
