"""Refuses to run on Windows, and works around a clash of libraries on macOS."""

import os
import sys


def unsupported_system() -> str | None:
    """Say why graphmill cannot run here, if it cannot."""
    if sys.platform.startswith("win"):
        return (
            "graphmill does not run on Windows, since its store needs POSIX file locks. "
            "Install it in WSL 2, or in a Linux container."
        )
    return None


def avoid_openmp_clash() -> None:
    """On macOS, torch and LightGBM each load an OpenMP library, and crash if both start threads."""
    if sys.platform == "darwin":
        os.environ.setdefault("OMP_NUM_THREADS", "1")
