"""The engine behind its protocol, on a byte stream or on a UART's pins."""

from amaranth.build import Platform
from amaranth.hdl import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from .config import EngineConfig
from .engine.engine import Engine
from .identity import engine_id
from .link.commands import Commands
from .link.receiver import PacketReceiver
from .link.sender import CrcAppender, Framer
from .link.uart import UartReceiver, UartTransmitter


class Core(wiring.Component):
    """Framed requests in, framed replies out."""

    i: In(stream.Signature(8))
    o: Out(stream.Signature(8))

    def __init__(self, config: EngineConfig) -> None:
        self.config = config
        super().__init__()

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        m.submodules.receiver = receiver = PacketReceiver()
        m.submodules.commands = commands = Commands(bytes.fromhex(engine_id(self.config)))
        m.submodules.engine = engine = Engine(self.config)
        m.submodules.checksum = checksum = CrcAppender()
        m.submodules.framer = framer = Framer()
        wiring.connect(m, wiring.flipped(self.i), receiver.i)
        wiring.connect(m, receiver.o, commands.i)
        wiring.connect(m, commands.host, engine.host)
        wiring.connect(m, commands.o, checksum.i)
        wiring.connect(m, checksum.o, framer.i)
        wiring.connect(m, framer.o, wiring.flipped(self.o))
        return m


class UartCore(wiring.Component):
    """Everything on a board but its clock."""

    rx: In(1, init=1)
    tx: Out(1, init=1)

    def __init__(self, config: EngineConfig, *, cycles_a_bit: float) -> None:
        self.config, self.cycles_a_bit = config, cycles_a_bit
        super().__init__()

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        m.submodules.receiver = receiver = UartReceiver(cycles_a_bit=self.cycles_a_bit)
        m.submodules.core = core = Core(self.config)
        m.submodules.transmitter = transmitter = UartTransmitter(cycles_a_bit=self.cycles_a_bit)
        wiring.connect(m, core.o, transmitter.i)
        m.d.comb += [
            receiver.pin.eq(self.rx),
            # A byte lost here, with the buffer full, fails its packet's CRC.
            core.i.valid.eq(receiver.o.valid),
            core.i.payload.eq(receiver.o.payload),
            self.tx.eq(transmitter.pin),
        ]
        return m
