"""Boards' descriptions, the users' own, and the generic engine."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from amaranth_boards.ecpix5 import ECPIX585Platform
from amaranth_boards.icebreaker import ICEBreakerPlatform
from amaranth_boards.ulx3s import ULX3S_85F_Platform
from networks import SAME, Net, inputs_for, lenet
from pins import run_bench

import cnnc
from cnnc.hw import generic
from cnnc.hw.boards import BOARDS
from cnnc.hw.tools import run_yosys
from cnnc.sim import verilator

pytestmark = pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")

MINE = re.search(
    r"```toml\n(.*?)```", (Path(__file__).parents[1] / "docs/boards.md").read_text(), re.S
)[1]


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("ecpix5-85f", ECPIX585Platform),
        ("ulx3s-85f", ULX3S_85F_Platform),
        ("icebreaker", ICEBreakerPlatform),
    ],
)
def test_the_pins_are_those_of_amaranth_boards(name, theirs):
    def pins(resource, signal=None):
        found = next(r for r in theirs.resources if r.name == resource)
        found = next(s for s in found.ios if s.name == signal) if signal else found
        return " ".join(found.ios[0].names)

    board = BOARDS[name]
    assert board.part.startswith(theirs.device) and board.package == theirs.package
    assert board.oscillator.pin == pins(theirs.default_clk)
    assert board.oscillator.mhz == int(theirs.default_clk[3:])
    assert (board.uart.rx, board.uart.tx) == (pins("uart", "rx"), pins("uart", "tx"))
    for way in ("tx", "rx") if board.ethernet else ():
        for ours, its in (("clock", "clk"), ("control", "ctrl"), ("data", "data")):
            assert getattr(board.ethernet, f"{way}_{ours}") == pins("eth_rgmii", f"{way}_{its}")


def test_the_manuals_own_board_compiles_and_its_folder_stands_alone(compiled, tmp_path):
    description = tmp_path / "my board.toml"
    description.write_bytes(b"\xef\xbb\xbf" + MINE.replace("\n", "\r\n").encode())
    model = compiled(lenet(), board=description)
    description.unlink()
    report = cnnc.load(model.path).report
    assert (report["board"], report["peak_macs"], report["link"]) == ("my board", 128, "uart")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("clock_mhz", "clock", "clock_mhz is missing; clock is not a setting"),
        ("lanes = 8", "lanes = 6", "lanes must be 4, 8 or 16"),
        ("lanes = 8", 'lanes = "8"', "engine lanes cannot be '8'"),
        ('"G2"', '"G2\\"; evil"', "oscillator pin must be a pin"),
        ("LFE5U-25F-6", "XC7A35T", "part must be iCE40UP5K or an ECP5"),
        ("uart =", "# uart =", "a uart or ethernet"),
        ("part =", "part", "line 1"),
    ],
)
def test_a_faulty_description_is_refused_with_its_cause(old, new, cause, compiled, tmp_path):
    (tmp_path / "mine.toml").write_text(MINE.replace(old, new))
    with pytest.raises(cnnc.BadInput, match=cause):
        compiled(lenet(), board=tmp_path / "mine.toml")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"board": "ulx3s-85f", "link": "eth"}, "no eth link"),
        ({"board": "ulx3s-85f", "baud": 12_000_000}, "--baud must be"),
        ({"ip": "192.168.1"}, "--ip must be like"),
        ({"ip": "224.0.0.1"}, "one device"),
        ({"rgmii_delays": [0, 4]}, "0 to 3.175 ns"),
        ({"lanes": 8}, "for --board generic"),
        ({"board": "generic", "segments": 99}, "segments must be 2 to 16"),
    ],
)
def test_options_that_the_board_cannot_follow(options, cause, compiled):
    with pytest.raises(cnnc.BadInput, match=cause):
        compiled(lenet(), **options)


@pytest.mark.parametrize("name", BOARDS)
def test_every_board_gives_the_same_outputs(name, compiled):
    feeds = {"x": inputs_for(lenet(), 2)}
    wanted = cnnc.Session(compiled(lenet())).run(None, feeds)
    model = compiled(lenet(), board=name)
    with cnnc.serve(model, "ref") as server, cnnc.Session(model, server.device) as session:
        np.testing.assert_equal(session.run(None, feeds), wanted)


@pytest.fixture
def portable(compiled, cli):
    net = Net(3, 6, 9)
    model = net.model(net.conv(net.conv("x", 3, 10, then="Tanh", **SAME), 10, 2))
    folder = compiled(model, board="generic", lanes=4, segments=2).path
    return folder, Path(cli("build", folder).report["verilog"])


def test_the_generic_engine_is_bit_exact_on_axi_streams(portable, tmp_path):
    folder, verilog = portable
    (tmp_path / "top.v").write_text(verilog.read_text().replace(generic.MODULE, verilator.TOP))
    verilator.build(tmp_path, ["aclk", "aresetn", "*_axis_*"])
    run_bench(tmp_path, "axi_bench", folder)


def test_yosys_infers_xilinx_dsps_and_block_ram(portable, tmp_path):
    shutil.copy(portable[1], tmp_path / "top.v")
    run_yosys("read_verilog top.v; synth_xilinx -run :map_ffram; stat", tmp_path)
    cells = dict(
        map(
            reversed,
            re.findall(r"(\d+) +(DSP48E1|RAMB\w+)\n", (tmp_path / "yosys.log").read_text()),
        )
    )
    # Five chains of four and a requantiser a lane; a RAM for each bank of each segment, and more.
    assert int(cells["DSP48E1"]) == 24 and int(cells["RAMB18E1"]) >= 2 * 8 + 4
