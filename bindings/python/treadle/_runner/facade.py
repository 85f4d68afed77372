"""Puts the `torch` facade and its metadata in front of any installed PyTorch."""

from __future__ import annotations

import os
import sys


def folder() -> str:
    """An installed Treadle has a copy of what a checkout has in bindings/torch."""
    here = os.path.dirname(os.path.abspath(__file__))
    installed = os.path.join(here, "site")
    return installed if os.path.isdir(installed) else os.path.normpath(os.path.join(here, "../../../torch"))


def put_in_front() -> None:
    """For this process, and for each Python that it starts, such as a notebook's kernel."""
    path = folder()
    inherited = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry not in ("", path)]
    os.environ["PYTHONPATH"] = os.pathsep.join([path, *inherited])
    # Where PYTHONPATH would have put it: behind the program's own folder, if that is searched.
    sys.path.insert(0 if getattr(sys.flags, "safe_path", False) or sys.flags.isolated else 1, path)
