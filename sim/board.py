"""The simulated board: the generated RTL at the end of a byte stream."""

import multiprocessing
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

from cnnc.hw.cache import cached
from cnnc.hw.config import EngineConfig
from cnnc.hw.errors import CheckFailed
from cnnc.hw.identity import engine_id, source_digest

from . import verilator
from .harness import Harness
from .wire import PATIENCE, SEED_VARIABLE, SOCKET_VARIABLE

_LINK_CYCLES = 50_000
"""More than any one request or mailbox takes, apart from the program that it runs."""


def build_simulator(config: EngineConfig, folder: Path, *, waves: bool = False) -> None:
    harness = Harness(config)
    verilator.write_verilog(harness, folder)
    verilator.build(folder, list(harness.signature.members), waves=waves)


def simulator(config: EngineConfig, *, waves: bool = False) -> Path:
    """The folder of the engine's simulator, which is built on first use."""
    glue = source_digest(
        Path(__file__).parent,
        "harness.py",
        "verilator.py",
        "wire.py",
        salt=(version("cocotb"), waves),
    )
    return cached(
        f"simulators/{engine_id(config)}-{glue}", partial(build_simulator, config, waves=waves)
    )


class SimulatedBoard:
    """A transport for the driver. Simulated time passes only while the driver waits to read."""

    name, remedy = "the simulated board", "that is a fault in cnnc"
    shared, patience = False, (7, 7)

    def __init__(
        self,
        folder: Path,
        *,
        seed: int = 1,
        stalls: bool = False,
        waves: Path | None = None,
        link_cycles: int = _LINK_CYCLES,
    ) -> None:
        self._unsent, self._link_cycles = bytearray(), link_cycles
        self._scratch = tempfile.TemporaryDirectory(prefix="cnnc-")
        self._log = Path(self._scratch.name, "bench.log")
        self._bench, theirs = multiprocessing.Pipe()
        with theirs, self._log.open("wb") as output:
            self._process = verilator.start(
                folder,
                "cnnc.sim.bench",
                output=output,
                results=Path(self._scratch.name, "results.xml"),
                seed=seed,
                env={SOCKET_VARIABLE: str(theirs.fileno()), SEED_VARIABLE: str(seed * stalls)},
                waves=waves,
                pass_fds=[theirs.fileno()],
            )

    def write(self, data: bytes) -> None:
        self._unsent += data

    def read(self, busy_cycles: int, silences: int = 0) -> bytes:
        try:
            self._bench.send_bytes(
                PATIENCE.pack(2 * busy_cycles + self._link_cycles) + self._unsent
            )
            self._unsent.clear()
            return self._bench.recv_bytes()
        except (EOFError, ConnectionError):
            said = self._log.read_text("utf-8", "replace")[-2000:]
            raise CheckFailed(f"the simulator stopped:\n{said}") from None

    def close(self) -> None:
        self._bench.close()
        self._process.wait()
        self._scratch.cleanup()
