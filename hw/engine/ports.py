"""Lets the host share the memory's ports with the datapath."""

from amaranth.hdl import Cat, Module, Mux
from amaranth.lib.data import StructLayout
from amaranth.utils import exact_log2

from ..cells.pipeline import BROADCAST_LATENCY, Value, broadcast, delay, history, register, select
from ..isa import BYTE_ADDRESS
from .memory import BankedMemory

ACCESS = StructLayout(
    {"address": BYTE_ADDRESS, "data": 8, "read": 1, "memory": 1, "program": 1, "tables": 1}
)
"""One byte to read from memory, or to write to the place whose flag is set."""


def share_weight_port(
    m: Module, memory: BankedMemory, access: Value, weight_row: Value
) -> tuple[Value, Value]:
    """Takes ``weight_row`` to the memory in a cycle. Gives the host's valid flag and byte."""
    lanes = memory.config.lanes
    low = exact_log2(2 * lanes)
    m.d.comb += memory.weight_row.eq(
        register(m, Mux(access.read, access.address[low:], weight_row))
    )

    # Choose within each lane first, then among neighbours: the lanes lie all over the chip.
    latency = memory.latency + 2
    odd = delay(m, access.address[low - 1], latency - 1)
    pairs = (register(m, pair) for pair in memory.weights)
    choices = [register(m, Mux(register(m, odd, keep=True), pair[1], pair[0])) for pair in pairs]
    latency += 1
    for bit in range(0, low - 1, 2):
        digit = delay(m, access.address[bit : min(bit + 2, low - 1)], latency - 1)
        choices = [
            delay(m, select(register(m, digit, keep=True), choices[first : first + 4]), 2)
            for first in range(0, len(choices), 4)
        ]
        latency += 2
    return delay(m, access.read, latency), choices[0]


def share_write_port(
    m: Module, memory: BankedMemory, access: Value, *, writes: Value, target: Value, results: Value
) -> None:
    """Takes a word of ``results`` to the memory in a cycle, or the host's byte in a few."""
    lanes = memory.config.lanes
    low = exact_log2(lanes)
    access = register(m, access)
    copies = broadcast(m, Cat(access.data, access.memory), lanes, share=2)
    late = history(m, access, BROADCAST_LATENCY, keep=True)[-1]
    columns = Cat(writes | (late.memory & (late.address[:low] == i)) for i in range(lanes))
    m.d.comb += [
        memory.write_word.eq(register(m, Mux(late.memory, late.address[low:], target))),
        memory.write_columns.eq(register(m, columns)),
        memory.writing.eq(register(m, writes | late.memory)),
    ]
    for data, copy, result in zip(memory.write_data, copies, results, strict=True):
        m.d.comb += data.eq(register(m, Mux(copy[8], copy[:8], result)))
