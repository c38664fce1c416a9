"""Simulators, bitstreams and tools that are slow to make are made once."""

import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

log = logging.getLogger(__name__)


def cache_root() -> Path:
    return Path(os.environ.get("CNNC_CACHE") or platformdirs.user_cache_dir("cnnc")).resolve()


def cached(name: str, make: Callable[[Path], None]) -> Path:
    """The folder ``name``, filled by ``make`` unless an earlier call got to the end of that.

    A second command that wants the same folder waits for the first.
    """
    folder = cache_root() / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    complete = folder / ".complete"
    if complete.exists():
        return folder
    log.info("making %s, or waiting for another command that does", name)
    with FileLock(folder.parent / f"{folder.name}.lock"):
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            complete.touch()
    return folder
