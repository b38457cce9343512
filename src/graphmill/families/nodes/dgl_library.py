"""Imports DGL, after patching `sys.modules` and setting DGLBACKEND so that the import works."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from graphmill.runtime.addresses import require_extra
from graphmill.runtime.errors import InputError


def import_dgl() -> Any:
    """Import DGL, whose releases on PyPI import `packaging` from a place in setuptools that is gone."""
    if sys.version_info >= (3, 12) and not find_spec("dgl"):
        raise InputError(
            "This needs DGL, which installs beside a current torch only in Python 3.11."
        )
    require_extra("dgl", "dgl", "This")
    if "dgl" not in sys.modules and not find_spec("setuptools.extern"):
        import_module("packaging.version")
        sys.modules["setuptools.extern"] = ModuleType("setuptools.extern")
        sys.modules["setuptools.extern.packaging"] = sys.modules["packaging"]
    os.environ.setdefault("DGLBACKEND", "pytorch")
    import_module("dgl.nn")
    return sys.modules["dgl"]
