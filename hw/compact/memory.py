"""The one port through which program, weights and maps all pass."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.data import ArrayLayout
from amaranth.lib.wiring import In, Out

from ..cells.ice40 import SinglePortRam
from ..cells.pipeline import delay, register, select

LANES = 4
ADDRESS_BITS = 17
WORD = ArrayLayout(8, LANES)


class SharedMemory(wiring.Component):
    """Each cycle, reads four bytes from any address or writes one.

    A word at an aligned address is in ``aligned`` a cycle before it is in ``data``.
    """

    latency = 4

    address: In(ADDRESS_BITS)
    write: In(1)
    write_data: In(8)
    aligned: Out(WORD)
    data: Out(WORD)

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        address, data = register(m, self.address), register(m, self.write_data)
        words = []
        for odd, row in enumerate([address[3:] + address[2], address[3:]]):
            rams = [SinglePortRam(), SinglePortRam()]
            for half, ram in enumerate(rams):
                m.submodules[f"ram{odd}{half}"] = ram
                chosen = self.address[1:3] == 2 * odd + half
                m.d.comb += [
                    ram.address.eq(row),
                    ram.write.eq(register(m, self.write & chosen)),
                    ram.bytes.eq(Cat(~address[0], address[0])),
                    ram.write_data.eq(data.replicate(2)),
                ]
            words.append(WORD(Cat(ram.data for ram in rams)))

        # Columns below the first belong to the next word.
        for column in range(LANES):
            from_odd = register(m, address[2] ^ (column < address[:2]))
            byte = Mux(from_odd, words[1][column], words[0][column])
            m.d.comb += self.aligned[column].eq(register(m, byte))
        first = delay(m, address[:2], 2)
        for index in range(LANES):
            choices = [self.aligned[(index + turn) % LANES] for turn in range(LANES)]
            m.d.comb += self.data[index].eq(register(m, select(first, choices)))
        return m
