"""``cnnc serve``: a board to develop against, with none on the desk."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from cnnc.compiled import CompiledModel, load
from cnnc.hw.errors import BadInput
from cnnc.runtime.link import Transport
from cnnc.sim.reference_board import ReferenceBoard
from cnnc.sim.server import SLICE_CYCLES, Server, TerminalServer, UdpServer


@contextmanager
def serve(
    folder: str | Path | CompiledModel, device: str = "sim", link: str | None = None, port: int = 0
) -> Iterator[Server]:
    """The folder's engine behind a UDP port on loopback or, for ``"uart"``, a pseudo-terminal."""
    model = load(folder).model
    board: Transport
    if device == "sim":
        from cnnc.sim.board import SimulatedBoard, simulator

        board = SimulatedBoard(simulator(model.board.engine), link_cycles=SLICE_CYCLES)
        board.read(0, 0)  # it is now up, so a host is answered at once
    elif device == "ref":
        board = ReferenceBoard(model.board.engine)
    else:
        raise BadInput(f"the device to serve is sim or ref, not {device!r}")
    on_uart = (link or model.options.link) == "uart"
    with closing(board), TerminalServer(board) if on_uart else UdpServer(board, port) as server:
        yield server
