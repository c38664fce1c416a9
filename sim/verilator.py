"""Builds a design with Verilator, and starts it under cocotb."""

import logging
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from amaranth.back import rtlil
from amaranth.lib.wiring import Component
from cocotb_tools import config

from cnnc.hw.tools import run_tool, run_yosys

from .toolchain import libpython, toolchain_env

TOP = "top"
_MEMORY = re.compile(r"reg \[\d+:0\] (\S+) +\[\d+:\d+\];")

log = logging.getLogger(__name__)


def write_verilog(design: Component, folder: Path) -> None:
    log.info("generating the RTL")
    (folder / "top.il").write_text(rtlil.convert(design, name=TOP, emit_src=False), "utf-8")
    convert(folder)


def convert(folder: Path) -> None:
    """From ``top.il`` to ``top.v``, with memories that start random."""
    script = "read_rtlil top.il; delete t:$meminit_v2; proc -norom; flatten; opt_clean"
    run_yosys(f"{script}; memory_collect; write_verilog -noattr top.v", folder)
    # Verilator's own randomising gives every word of a memory the same value.
    verilog = folder / "top.v"
    fill = r"\g<0> initial foreach (\1 [i]) \1 [i] = {$urandom, $urandom};"
    verilog.write_text(_MEMORY.sub(fill, verilog.read_text("utf-8")), "utf-8")


def build(
    folder: Path, ports: Sequence[str], *, waves: bool = False, more: Sequence[str] = ()
) -> None:
    """Compiles ``top.v``. cocotb's own runner exposes every signal, which is many times slower."""
    env = toolchain_env()
    public = [f'public_flat_rw -module "{TOP}" -var "{port}"' for port in ("clk", "rst", *ports)]
    (folder / "top.vlt").write_text("\n".join(["`verilator_config", *public, ""]), "utf-8")
    libs = config.libs_dir
    log.info("compiling the simulator (once for each engine)")
    command = [
        *("verilator", "--cc", "--exe", "--vpi", "--build", "-j", str(os.cpu_count())),
        *("--top-module", TOP, "--prefix", "Vtop", "-o", TOP, "-Mdir", "objects"),
        *("--timescale", "1ps/1ps", "-O3", "--x-initial", "unique"),
        *("-Wno-fatal", "-Wno-lint", "-Wno-style"),
        *("--output-split", "5000", "--output-split-cfuncs", "500"),
        *("-MAKEFLAGS", "OPT_FAST=-O2 OPT_GLOBAL=-O2"),
        *("-LDFLAGS", f"-L{libs} -lcocotbvpi_verilator"),
        *(["--trace"] if waves else []),
        *("top.vlt", "top.v", *more, str(config.share_dir / "lib" / "verilator" / "verilator.cpp")),
    ]
    run_tool("verilator", command, folder, env=env)
    (folder / "objects" / TOP).rename(folder / TOP)
    shutil.rmtree(folder / "objects")


def start(
    folder: Path,
    bench: str,
    *,
    output: IO[bytes],
    results: Path,
    seed: int,
    env: Mapping[str, str],
    waves: Path | None = None,
    pass_fds: Sequence[int] = (),
) -> subprocess.Popen[bytes]:
    """Runs the cocotb module ``bench`` on what was built in ``folder``."""
    search = [str(config.libs_dir), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    cocotb = {
        "GPI_USERS": f"{libpython()};{config.pygpi_entry_point()}",
        "LD_LIBRARY_PATH": os.pathsep.join(search),
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(sys.path),
        "COCOTB_TOPLEVEL": TOP,
        "COCOTB_TEST_MODULES": bench,
        "COCOTB_RESULTS_FILE": str(results),
        "COCOTB_TRUST_INERTIAL_WRITES": "1",
        "COCOTB_REWRITE_ASSERTION_FILES": "",
        "TOPLEVEL_LANG": "verilog",
    }
    return subprocess.Popen(
        [
            folder / TOP,
            "+verilator+rand+reset+2",
            f"+verilator+seed+{seed}",
            *(["--trace", "--trace-file", str(waves)] if waves else []),
        ],
        env=os.environ | cocotb | dict(env),
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        pass_fds=pass_fds,
    )
