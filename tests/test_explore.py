"""``cnnc explore`` predicts what the RTL then does, and its advice follows from the figures."""

from pathlib import Path

import numpy as np
import pytest
from networks import SAME, Net, inputs_for, interrupted, lenet

import cnnc
from cnnc.cli.main import main
from cnnc.hw.boards import BOARDS

STREET = Path(__file__).parents[1] / "examples/street.mp4"


def heavy():
    """Its weights are more than the smallest board holds."""
    net = Net(400)
    return net.model(net.dense(net.node("Relu", net.dense("x", 400, 380)), 380, 3))


def by_board(report):
    return {row["board"]: row for row in report["boards"]}


@pytest.mark.parametrize(
    ("make", "board"), [(lenet, "icebreaker"), (lenet, "ecpix5-85f"), (interrupted, "icebreaker")]
)
def test_frame_rates_match_the_rtl(cli, saved, compiled, make, board):
    row = by_board(cli("explore", saved(make())).report)[board]
    model = compiled(make(), board=board)
    with cnnc.Session(model, "sim") as session:
        session.run(None, {"x": inputs_for(make(), 6)})
        counted = session.statistics
    assert row["fps"] == pytest.approx(counted["board_fps"], rel=0.05)
    assert model.report["fps"] == pytest.approx(counted["board_fps"], rel=0.05)
    milliseconds = counted["cycles"] / 6 / BOARDS[board].clock_mhz / 1e3
    assert row["latency_ms"] == pytest.approx(milliseconds)


def test_the_smallest_board_that_meets_the_goal_is_recommended(cli, saved):
    path = saved(heavy())
    report = cli("explore", path).report
    rows = by_board(report)
    assert list(rows) == list(BOARDS) and rows["ulx3s-85f"]["limit"] == "link"
    assert (rows["icebreaker"]["paged"], rows["icebreaker"]["limit"]) == (True, "memory")
    assert report["recommended"] == next(name for name in rows if not rows[name]["paged"])
    slowest = rows["icebreaker"]["fps"]
    assert cli("explore", path, "--fps", 0.99 * slowest).report["recommended"] == "icebreaker"
    assert cli("explore", path, "--fps", 1.01 * slowest).report["recommended"] == "colorlight-i9"


def test_a_goal_that_no_board_meets_names_the_cause_and_the_layer(saved, capsys):
    net = Net(1, 20, 24)
    x = net.conv(net.conv("x", 1, 48, then="Relu", **SAME), 48, 64, then="Relu", **SAME)
    path = saved(net.model(net.node("GlobalAveragePool", x)))
    assert main(["explore", str(path), "--fps", "1e6"]) == 0
    printed = capsys.readouterr().out
    assert "No board reaches 1,000,000 frames/s" in printed and "limited by compute" in printed
    assert "stride, in layer 1 'conv2'" in printed
    assert cnnc.explore(path, fps=1e6)["recommended"] is None


def test_footage_adds_what_skipping_saves(cli, tmp_path):
    shape = ("--input-shape", "1x1x120x160")
    row = by_board(cli("explore", "pedestrian", *shape, "--source", STREET, "--frames", 20).report)
    cli("pedestrian", *shape, "--board", "ulx3s-85f", "-o", tmp_path)
    words = ("run", tmp_path, "--source", STREET, "--frames", 20)
    skipped, whole = cli(*words).report, cli(*words, "--no-skip").report
    got = [row["ulx3s-85f"][key] for key in ("skip_fps", "fps", "fewer_cycles")]
    wanted = [skipped["board_fps"], whole["board_fps"], whole["cycles"] / skipped["cycles"]]
    np.testing.assert_allclose(got, wanted, rtol=0.01)
    assert got[0] > 3 * got[1]
