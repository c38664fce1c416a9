"""Verilator and a C++ compiler, from conda-forge, installed in the cache without root."""

import asyncio
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import find_libpython

from cnnc.hw.cache import cached
from cnnc.hw.errors import CheckFailed

VERILATOR = "5.052"

log = logging.getLogger(__name__)


def libpython() -> str:
    if (path := find_libpython.find_libpython()) is None:
        raise CheckFailed("cocotb needs Python's shared library (libpython); install it")
    return path


def toolchain_env() -> dict[str, str]:
    """An environment with the tools first on its PATH. The first call downloads them."""
    prefix = cached(f"verilator-{VERILATOR}", _install)
    env = os.environ | {"PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}"}
    # These would point the tools at another Verilator, or at the make that started us.
    return {
        name: value for name, value in env.items() if name not in ("VERILATOR_ROOT", "MAKEFLAGS")
    }


def _install(prefix: Path) -> None:
    import rattler

    async def install() -> None:
        downloads = prefix.parent / "conda-downloads"
        records = await rattler.solve(
            ["conda-forge"],
            [f"verilator={VERILATOR}"],
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)

    log.info("installing Verilator %s from conda-forge (once)", VERILATOR)
    # A thread of its own, in case the caller has an event loop running, as a notebook does.
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(asyncio.run, install()).result()
        except Exception as error:  # rattler's errors share no other base
            raise CheckFailed(f"cannot install Verilator from conda-forge: {error}") from None
