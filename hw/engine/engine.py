"""The whole engine, as the link sees it: memories to write and read, and a program to run."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..cells.pipeline import Value, delay, register
from ..config import EngineConfig
from ..isa import INSTRUCTION
from .datapath import Datapath
from .memory import BankedMemory
from .ports import ACCESS, share_weight_port, share_write_port
from .program import ProgramReader
from .sequencer import Sequencer
from .walker import Walker
from .window import Window

HOST = wiring.Signature(
    {
        "access": Out(ACCESS),
        "read_valid": In(1),
        "read_data": In(8),
        "run": Out(1),
        "entry": Out(16),
        "count": Out(16),
        "done": In(1),
        "cycles": In(32),
    }
)
"""``run`` executes ``count`` instructions from ``entry``. No access may come before ``done``."""

_TRAVEL = 2
"""Cycles between the link and the memory, so that the placer need not pull the link apart."""


class Engine(wiring.Component):
    """Walker, sequencer, window, datapath and memory, with the cycle counter."""

    host: In(HOST)

    def __init__(self, config: EngineConfig) -> None:
        self.config = config
        super().__init__()

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        config = self.config
        m.submodules.reader = reader = ProgramReader(config.program_words)
        m.submodules.walker = walker = Walker(config.lanes)
        m.submodules.sequencer = sequencer = Sequencer(config.lanes)
        m.submodules.memory = memory = BankedMemory(config)
        m.submodules.window = window = Window(memory)
        m.submodules.datapath = datapath = Datapath(config, lag=window.latency)

        instruction = self._run_program(m, reader, sequencer)
        access, beat = delay(m, self.host.access, _TRAVEL), sequencer.beat
        wiring.connect(m, walker.batches, sequencer.batches)
        m.d.comb += [
            walker.start.eq(reader.loaded),
            walker.instruction.eq(reader.instruction),
            walker.address.eq(sequencer.ring_address),
            sequencer.instruction.eq(instruction),
            sequencer.next_step.eq(reader.step),
            reader.take.eq(sequencer.take_step),
            window.instruction.eq(instruction),
            window.position.eq(walker.position),
            window.taps.eq(beat.step.taps),
            window.fetched.eq(memory.fetched),
            memory.fetch.eq(window.fetch),
            datapath.instruction.eq(instruction),
            datapath.beat.eq(beat),
            datapath.x.eq(window.x),
            datapath.weights.eq(register(m, memory.weights)),
        ]
        for port, valid in ((reader.write, access.program), (datapath.table_write, access.tables)):
            m.d.comb += [
                port.valid.eq(valid),
                port.address.eq(access.address),
                port.data.eq(access.data),
            ]

        weight_row = delay(m, beat.weight_row, window.latency - memory.latency - 2)
        read_valid, read_data = share_weight_port(m, memory, access, weight_row)
        m.d.comb += [
            self.host.read_valid.eq(delay(m, read_valid, _TRAVEL)),
            self.host.read_data.eq(delay(m, read_data, _TRAVEL)),
        ]
        writes = delay(m, beat.writes, datapath.latency)
        target = delay(m, walker.position.target, datapath.latency)
        share_write_port(m, memory, access, writes=writes, target=target, results=datapath.results)

        mark = walker.mark
        m.d.comb += [
            mark.valid.eq(delay(m, writes & instruction.marks, 3)),
            mark.address.eq(delay(m, target, 3)),
            mark.bits.eq(delay(m, Cat(result.any() for result in datapath.results), 3)),
        ]
        if datapath.latency + memory.write_latency > config.drain_cycles:
            raise ValueError(
                f"{config} must allow {datapath.latency + memory.write_latency} cycles"
            )
        return m

    def _run_program(self, m: Module, reader: ProgramReader, sequencer: Sequencer) -> Value:
        """Fetch each instruction while the one before drains. Gives the one being executed."""
        host = self.host
        run = register(m, host.run)
        left = Signal(signed(len(host.count) + 1), reset_less=True)
        with m.If(host.run):
            m.d.sync += left.eq(host.count)
        advance = register(m, run | sequencer.finished)
        with m.If(run | sequencer.finished):
            m.d.sync += left.eq(left - 1)

        # Six of the drain's cycles pass in the registers here and in the sequencer.
        drained = delay(m, advance, self.config.drain_cycles - 6)
        start = register(m, drained & ~left[-1])
        instruction = Signal(INSTRUCTION, reset_less=True)
        with m.If(start):
            m.d.sync += instruction.eq(reader.instruction)
        m.d.comb += [
            reader.jump.eq(run),
            reader.entry.eq(register(m, host.entry)),
            reader.fetch.eq(register(m, advance & ~left[-1])),
            sequencer.start.eq(register(m, start)),
            # Five more make the count a whole number of drains, as the cycle model has it.
            host.done.eq(delay(m, drained & left[-1], 5)),
        ]

        running = Signal()
        with m.If(run | host.done):
            m.d.sync += running.eq(run)
        cycles = Signal(len(host.cycles), reset_less=True)
        with m.If(run | running):
            m.d.sync += cycles.eq(Mux(run, 0, cycles + 1))
        m.d.comb += host.cycles.eq(cycles)
        return instruction
