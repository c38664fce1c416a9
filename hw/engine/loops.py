"""The loops over an instruction's columns, rows and groups, and the addresses that they give."""

from collections.abc import Callable

from amaranth.hdl import Module, Mux, Signal, signed
from amaranth.lib.data import StructLayout

from ..cells.pipeline import Value, register
from ..isa import BYTE_ADDRESS, ROW_INDEX, ROW_OFFSET, WORD_ADDRESS

ENDS = StructLayout({"row": 1, "group": 1, "region": 1})
POSITION = StructLayout(
    {"source": BYTE_ADDRESS, "target": WORD_ADDRESS, "row": ROW_INDEX, "byte": ROW_OFFSET}
)


def loop_ends(
    m: Module, instruction: Value, last_column: Value, *, start: Value, step: Value
) -> Value:
    """Which loops this ``step`` ends. ``instruction`` must be there a cycle before ``start``."""

    def on_last_pass(last: Value, step: Value) -> Value:
        """A counter's sign bit, which needs no comparison."""
        reload = register(m, last - 1)
        left = Signal(signed(len(last) + 1), reset_less=True)
        with m.If(start | step):
            m.d.sync += left.eq(Mux(start | left[-1], reload, left - 1))
        return left[-1]

    ends = Signal(ENDS)
    m.d.comb += ends.row.eq(row := on_last_pass(last_column, step))
    m.d.comb += ends.group.eq(group := row & on_last_pass(instruction.last_row, step & row))
    m.d.comb += ends.region.eq(group & on_last_pass(instruction.last_group, step & group))
    return ends


def total(m: Module, width: int, stride: Value, step: Value, clear: Value) -> Value:
    held = Signal(width)
    with m.If(clear):
        m.d.sync += held.eq(0)
    with m.Elif(step):
        m.d.sync += held.eq(held + stride)
    return held


def position_addresses(
    m: Module,
    instruction: Value,
    start: Value,
    ends: Value,
    along_row: Callable[[int, Value], Value],
) -> Value:
    """The current position's addresses, two cycles later, by additions alone.

    ``along_row`` gives the column times a stride, of some width, one cycle later.
    """

    def row_start(base: Value, row_stride: Value, group_stride: Value) -> Value:
        group = Signal(len(base), reset_less=True)
        with m.If(start | ends.group):
            m.d.sync += group.eq(Mux(start, base, group + group_stride))
        row = total(m, len(base), row_stride, ends.row, ends.group)
        return register(m, (row + group)[: len(base)])

    source = row_start(instruction.source, instruction.source_row, instruction.source_group)
    target = row_start(instruction.target, instruction.target_row, instruction.target_group)
    byte = along_row(ROW_OFFSET, instruction.source_column)
    row = total(m, ROW_INDEX, instruction.row_stride, ends.row, ends.group)
    position = Signal(POSITION, reset_less=True)
    m.d.sync += [
        position.source.eq(source + byte),
        position.target.eq(target + along_row(WORD_ADDRESS, instruction.target_column)),
        position.byte.eq(byte),
        position.row.eq(register(m, row)),
    ]
    return position
