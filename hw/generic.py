"""The engine as portable Verilog with AXI4-Stream ports, for other people's tools."""

from pathlib import Path

from amaranth.back import rtlil
from amaranth.build import Platform
from amaranth.hdl import ClockDomain, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from .cache import cached
from .cells.pipeline import KEEP
from .config import EngineConfig
from .core import Core
from .identity import engine_id, source_digest
from .protocol import END
from .tools import run_yosys

MODULE = "cnnc_engine"

# Memories keep no initial contents, and take the form of read port that tools know as block RAM.
_SCRIPT = f"""
    read_rtlil top.il
    delete t:$meminit_v2
    proc -norom
    flatten
    opt_expr; opt_dff -nosdff; opt_clean -purge
    memory_dff; opt_clean -purge; memory_collect
    attrmap -rename {KEEP} keep -remove src -remove hdlname -remove unused_bits
    write_verilog {MODULE}.v
"""


class AxiCore(wiring.Component):
    """The protocol's bytes, both ways. ``m_axis_tlast`` marks the end of each reply."""

    aclk: In(1)
    aresetn: In(1)
    s_axis_tdata: In(8)
    s_axis_tvalid: In(1)
    s_axis_tready: Out(1)
    m_axis_tdata: Out(8)
    m_axis_tlast: Out(1)
    m_axis_tvalid: Out(1)
    m_axis_tready: In(1)

    def __init__(self, config: EngineConfig) -> None:
        self.config = config
        super().__init__()

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        m.domains.sync = sync = ClockDomain()
        m.submodules.core = core = Core(self.config)
        m.d.comb += [
            sync.clk.eq(self.aclk),
            sync.rst.eq(~self.aresetn),
            core.i.payload.eq(self.s_axis_tdata),
            core.i.valid.eq(self.s_axis_tvalid & core.room),
            self.s_axis_tready.eq(core.room),
            self.m_axis_tdata.eq(core.o.payload),
            self.m_axis_tlast.eq(core.o.payload == END),
            self.m_axis_tvalid.eq(core.o.valid & self.aresetn),
            core.o.ready.eq(self.m_axis_tready),
        ]
        return m


def verilog(config: EngineConfig) -> Path:
    def make(folder: Path) -> None:
        design = rtlil.convert(AxiCore(config), name=MODULE, emit_src=False)
        (folder / "top.il").write_text(design, "utf-8")
        run_yosys(_SCRIPT, folder)
        (folder / "top.il").unlink()

    wrapper = source_digest(Path(__file__).parent, "generic.py", salt=None)
    return cached(f"verilog/{engine_id(config)}-{wrapper}", make) / f"{MODULE}.v"
