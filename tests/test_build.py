"""Vendor cells and the bitstream flow."""

import json
from dataclasses import replace

import pytest
from amaranth.back import rtlil
from amaranth.hdl import Elaboratable, Module, Signal
from amaranth_boards.ecpix5 import ECPIX585Platform
from networks import perceptron

from cnnc.hw import flow
from cnnc.hw.boards import BOARDS, DEFAULT_BOARD
from cnnc.hw.cells.primitives import gated_sum
from cnnc.hw.config import EngineConfig
from cnnc.hw.identity import engine_id
from cnnc.hw.pll import Ecp5Pll, Ice40Pll
from cnnc.hw.tools import run_yosys

pytestmark = pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")


class Twins(Elaboratable):
    def __init__(self, width):
        self.inputs = [
            Signal(width, name="a"),
            Signal(name="p"),
            Signal(9, name="b"),
            Signal(name="q"),
        ]
        self.same = Signal()

    def elaborate(self, platform):
        m = Module()
        sums = [gated_sum(m, target, *self.inputs) for target in (None, ECPIX585Platform())]
        m.d.comb += self.same.eq(sums[0] == sums[1])
        return m


@pytest.mark.parametrize("width", [8, 9, 10])
def test_the_carry_cells_equal_their_portable_twin_on_yosys_own_model(width, tmp_path):
    twins = Twins(width)
    (tmp_path / "top.il").write_text(rtlil.convert(twins, ports=[*twins.inputs, twins.same]))
    run_yosys(
        "read_verilog -defer -I+/lattice +/lattice/cells_sim_ecp5.v; read_rtlil top.il; "
        "hierarchy -top top; proc; flatten -wb; sat -prove same 1 top",
        tmp_path,
    )
    assert "no model found: SUCCESS" in (tmp_path / "yosys.log").read_text()


def test_the_plls_give_the_exact_clock_or_refuse():
    pll = Ecp5Pll(None, input_mhz=100, output_mhz=180, slow_mhz=50)
    assert (pll.ratio.numerator, pll.ratio.denominator, pll.dividers) == (9, 5, [3, 11])
    with pytest.raises(ValueError, match="cannot make 48 MHz from 25 MHz"):
        Ecp5Pll(None, input_mhz=25, output_mhz=48)
    pll = Ice40Pll(None, own_pad=True, input_mhz=12, output_mhz=36)
    assert (pll.divider, pll.multiplier, pll.shift) == (1, 48, 4)
    with pytest.raises(ValueError, match="cannot make 35 MHz from 12 MHz"):
        Ice40Pll(None, own_pad=True, input_mhz=12, output_mhz=35)


@pytest.fixture
def tiny_board(monkeypatch, tmp_path):
    engine = EngineConfig(lanes=4, hard_columns=3, segments=2)
    board = replace(BOARDS[DEFAULT_BOARD], engine=engine, clock_mhz=150)
    monkeypatch.setitem(BOARDS, board.name, board)
    monkeypatch.setenv("CNNC_CACHE", str(tmp_path / "cache"))
    return board


def test_a_build_that_misses_timing_hands_nothing_over(tiny_board, compiled, cli, monkeypatch):
    # The engine is fast enough, but Ethernet is not.
    clocks = {
        "sync": {"constraint": 150, "achieved": 190},
        "rx": {"constraint": 125, "achieved": 124.9},
    }

    def slow_chip(name, command, folder, **options):
        (folder / "report.json").write_text(json.dumps({"fmax": clocks}))
        (folder / "top.bit").touch()

    monkeypatch.setattr(flow, "synthesise", lambda *arguments: [])
    monkeypatch.setattr(flow, "run_tool", slow_chip)
    folder = compiled(perceptron()).path
    for _ in range(2):  # the failure is not cached as a success
        outcome = cli("build", folder)
        assert outcome.status == 1 and "timing is not met: 124.9 MHz" in outcome.report["error"]
    assert not list(folder.glob("*.bit"))


@pytest.mark.bitstream
def test_a_small_engine_becomes_a_bitstream(tiny_board, compiled, cli, monkeypatch):
    model = compiled(perceptron())
    report = cli("build", model.path).report
    assert report["fmax_mhz"] >= report["clock_mhz"] == model.report["clock_mhz"] == 150
    assert [clock for clock, fmax in report["domains"] if fmax >= clock] == pytest.approx(
        [40, 125, 150], 0.001
    )
    assert report["engine_id"] == model.report["engine_id"] == engine_id(tiny_board.engine)
    assert report["multipliers"] == 5 * 3 + 4
    assert b"LFE5UM5G-85F" in (model.path / "ecpix5-85f.bit").read_bytes()[:100]

    monkeypatch.delattr(flow, "synthesise")
    assert cli("build", model.path).report == report
