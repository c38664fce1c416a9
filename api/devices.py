"""From the name of a device to a link with it."""

from cnnc.compiler.options import Options
from cnnc.runtime.link import StreamLink, Transport
from cnnc.runtime.transports import SerialPort, UdpPort


def link_kind(device: str) -> str:
    """Empty for a device that is no board, and so stands in for any link."""
    return "" if device in ("ref", "sim") else "eth" if "://" in device else "uart"


def open_link(device: str, options: Options) -> StreamLink | None:
    """None for ``ref``, which needs no link."""
    board = options.target
    transport: Transport
    if device == "ref":
        return None
    if device == "sim":
        from cnnc.sim.board import SimulatedBoard, simulator

        transport = SimulatedBoard(simulator(board.engine))
    elif link_kind(device) == "eth":
        transport = UdpPort(device, clock_mhz=board.clock_mhz)
    else:
        transport = SerialPort(device, baud=options.baud, clock_mhz=board.clock_mhz)
    return StreamLink(transport, board.engine)
