"""Refuses to run on Windows."""

import sys


def unsupported_system() -> str | None:
    """Say why graphmill cannot run here, if it cannot."""
    if sys.platform.startswith("win"):
        return (
            "graphmill does not run on Windows, since its store needs POSIX file locks. "
            "Install it in WSL 2, or in a Linux container."
        )
    return None
