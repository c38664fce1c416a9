"""The engine behind its protocol, on a byte stream."""

from amaranth.build import Platform
from amaranth.hdl import Cat, ClockDomain, ClockSignal, DomainRenamer, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from .cells.pipeline import register
from .compact.engine import CompactEngine
from .config import EngineConfig
from .engine.engine import Engine
from .identity import engine_id
from .link.commands import Commands
from .link.receiver import PacketReceiver
from .link.sender import CrcAppender, Framer

_RESET_BITS = 8
"""Reset lasts 2 ** 8 cycles: long enough to flush the registers that have none."""


class Core(wiring.Component):
    """Framed requests in, framed replies out. An empty packet resets it, whatever it is doing.

    It never refuses a byte, so that such a packet always gets through. A sender that can wait
    does so while ``room`` is low. For any other, a packet that does not fit is dropped.
    """

    i: In(stream.Signature(8, always_ready=True))
    room: Out(1)
    o: Out(stream.Signature(8))

    def __init__(self, config: EngineConfig) -> None:
        self.config = config
        super().__init__()

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        config = self.config
        receiver = PacketReceiver(config.buffer_bytes)
        commands = Commands(bytes.fromhex(engine_id(config)))
        engine = CompactEngine() if config.compact else Engine(config)
        checksum, framer = CrcAppender(), Framer()
        blocks = {"receiver": receiver, "commands": commands, "engine": engine}
        for name, block in (blocks | {"checksum": checksum, "framer": framer}).items():
            m.submodules[name] = DomainRenamer("core")(block)
        wiring.connect(m, wiring.flipped(self.i), receiver.i)
        wiring.connect(m, receiver.o, commands.i)
        wiring.connect(m, commands.host, engine.host)
        wiring.connect(m, commands.o, checksum.i)
        wiring.connect(m, checksum.o, framer.i)
        wiring.connect(m, framer.o, wiring.flipped(self.o))

        settled = Signal(_RESET_BITS + 1)
        with m.If(receiver.abort):
            m.d.sync += settled.eq(0)
        with m.Elif(~settled[-1]):
            m.d.sync += settled.eq(settled + 1)
        # The counter may be far from the control logic, so reset has registers to get there.
        reset = Signal(4, init=0b1111)
        m.d.sync += reset.eq(Cat(~settled[-1], reset))
        m.domains.core = core = ClockDomain(local=True)
        m.d.comb += [
            core.clk.eq(ClockSignal()),
            core.rst.eq(reset[-1]),
            self.room.eq(register(m, receiver.room & ~reset.any() & settled[-1])),
        ]
        return m
