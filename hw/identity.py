"""The id that ties a schedule, a simulator and a bitstream to one engine."""

import hashlib
from functools import cache
from pathlib import Path

from .config import EngineConfig
from .protocol import ID_BYTES

_DESIGN = (
    "config.py",
    "core.py",
    "isa.py",
    "protocol.py",
    "cells/*.py",
    "compact/*.py",
    "engine/*.py",
    "link/*.py",
)


def source_digest(folder: Path, *patterns: str, salt: object) -> str:
    """A hash of ``salt`` and of the source files in ``folder`` that match ``patterns``."""
    digest = hashlib.blake2b(repr(salt).encode(), digest_size=ID_BYTES)
    for pattern in patterns:
        for path in sorted(folder.glob(pattern)):
            digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()


@cache
def engine_id(config: EngineConfig) -> str:
    """Hashes the generator and its parameters, which is far quicker than generating the RTL."""
    return source_digest(Path(__file__).parent, *_DESIGN, salt=config)
