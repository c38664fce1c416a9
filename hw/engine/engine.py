"""The whole engine, as the link sees it: memories to write and read, and a program to run."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..cells.pipeline import BROADCAST_LATENCY, Value, broadcast, delay, register, select
from ..config import EngineConfig
from ..isa import BYTE_ADDRESS, INSTRUCTION
from .datapath import Datapath
from .memory import BankedMemory
from .program import ProgramReader
from .sequencer import Sequencer
from .walker import Walker
from .window import Window

ACCESS = StructLayout(
    {"address": BYTE_ADDRESS, "data": 8, "read": 1, "memory": 1, "program": 1, "tables": 1}
)
"""One byte to read from memory, or to write to the place whose flag is set."""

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
        self._read(m, memory, access, weight_row)
        writes = delay(m, beat.writes, datapath.latency)
        target = delay(m, walker.position.target, datapath.latency)
        self._write(m, memory, access, writes, target, datapath.results)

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

    def _read(self, m: Module, memory: BankedMemory, access: Value, weight_row: Value) -> None:
        """The host reads through the weights' port."""
        low = exact_log2(2 * self.config.lanes)
        m.d.comb += memory.weight_row.eq(
            register(m, Mux(access.read, access.address[low:], weight_row))
        )
        choices = [register(m, pair[odd]) for odd in range(2) for pair in memory.weights]
        latency = memory.latency + 2
        # Within each lane first, then among neighbours: the lanes lie all over the chip.
        lanes = self.config.lanes
        odd = delay(m, access.address[low - 1], latency - 1)
        choices = [
            register(m, Mux(register(m, odd, keep=True), choices[lanes + lane], choices[lane]))
            for lane in range(lanes)
        ]
        latency += 1
        for bit in range(0, low - 1, 2):
            digit = delay(m, access.address[bit : min(bit + 2, low - 1)], latency - 1)
            choices = [
                register(m, register(m, select(register(m, digit, keep=True), choices[i : i + 4])))
                for i in range(0, len(choices), 4)
            ]
            latency += 2
        m.d.comb += [
            self.host.read_data.eq(delay(m, choices[0], _TRAVEL)),
            self.host.read_valid.eq(delay(m, access.read, latency + _TRAVEL)),
        ]

    def _write(
        self,
        m: Module,
        memory: BankedMemory,
        access: Value,
        writes: Value,
        target: Value,
        results: Value,
    ) -> None:
        """Results and the host's bytes share the write port."""
        lanes = self.config.lanes
        low = exact_log2(lanes)
        access = register(m, access)
        copies = broadcast(m, Cat(access.data, access.memory), lanes, share=2)
        late = delay(m, access, BROADCAST_LATENCY)
        columns = Cat(writes | (late.memory & (late.address[:low] == i)) for i in range(lanes))
        m.d.comb += [
            memory.write_word.eq(register(m, Mux(late.memory, late.address[low:], target))),
            memory.write_columns.eq(register(m, columns)),
            memory.writing.eq(register(m, writes | late.memory)),
        ]
        for data, copy, result in zip(memory.write_data, copies, results, strict=True):
            m.d.comb += data.eq(register(m, Mux(copy[8], copy[:8], result)))
