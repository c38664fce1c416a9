"""The generated RTL, under cocotb and Verilator, against the reference."""

import re
from dataclasses import replace

import numpy as np
import pytest
from conftest import SMALL
from networks import NETWORKS, SAME, Net, inputs_for, lenet, residual, too_big
from test_skipping import same_numbers

from cnnc import simulation
from cnnc.hw.boards import BOARDS, DEFAULT_BOARD
from cnnc.hw.engine import lane
from cnnc.sim.board import build_simulator
from cnnc.sim.check import check


def noise(graph, count=2):
    return np.random.default_rng(5).integers(256, size=(count, *graph.input.shape), dtype=np.uint8)


def assert_exact(graph, driver):
    verdict = check(graph, driver, noise(graph))
    assert (verdict.first_mismatch, verdict.mismatches) == (None, 0)
    assert verdict.cycles == [driver.schedule.cycles] * 2


@pytest.mark.parametrize("name", NETWORKS)
def test_every_map_and_the_cycle_count_are_exact(name, engine, compiled, rtl):
    graph = compiled(NETWORKS[name]()).model.quantised.graph
    assert_exact(graph, rtl(graph, engine))


def test_a_model_that_does_not_fit_is_paged(compiled, rtl):
    graph = compiled(too_big()).model.quantised.graph
    driver = rtl(graph, SMALL)
    assert driver.schedule.paged and len(driver.schedule.pages) > 1
    assert_exact(graph, driver)


def test_more_tables_than_the_engine_holds(compiled, rtl):
    net, x = Net(3, 5, 7), "x"
    for _ in range(10):
        x = net.conv(x, 3, 3, then="Tanh", **SAME)
    graph = compiled(net.model(x)).model.quantised.graph
    assert_exact(graph, rtl(graph, SMALL))


@pytest.mark.parametrize("added", [False, True])
def test_padding_that_differs_by_colour(added, engine, compiled, rtl):
    net = Net(3, 9, 14)
    x = net.conv("x", 3, 3, (3, 7), pads=[1, 3, 1, 3])
    model = net.model(net.node("Add", x, "x") if added else x)
    graph = compiled(model, mean=[200, 120, 30], std=60).model.quantised.graph
    assert_exact(graph, rtl(graph, engine))


def test_extreme_weights_and_every_shift(engine, compiled, rtl):
    net = Net(40, 4, 6)
    graph = compiled(net.model(net.conv("x", 40, 64, **SAME))).model.quantised.graph
    (layer,), random = graph.layers, np.random.default_rng(0)
    weights = random.choice(np.int8([-127, 127]), layer.weights.shape)
    weights[:, 0], weights[:, 1] = 127, -127
    shift = np.arange(64, dtype=np.uint8) % 16
    layer = replace(
        layer,
        weights=weights,
        shift=shift,
        bias=(random.uniform(-0.2, 1, 64) * np.minimum(256.0 * 4.0**shift, 2**30)).astype(int),
        mantissa=random.integers(1 << 13, 1 << 16, 64).astype(np.uint16),
    )
    graph = replace(graph, layers=(layer,))
    assert_exact(graph, rtl(graph, engine))


@pytest.fixture
def small_board(monkeypatch):
    monkeypatch.setitem(BOARDS, DEFAULT_BOARD, replace(BOARDS[DEFAULT_BOARD], engine=SMALL))


@pytest.mark.usefixtures("small_board")
def test_sim_fails_on_a_fault_in_the_rtl_and_names_the_place(compiled, cli, monkeypatch, tmp_path):
    folder = compiled(residual()).path
    assert cli("sim", folder).status == 0

    # The requantiser now takes its result one bit too high.
    monkeypatch.setattr(lane, "MANTISSA_POINT", lane.MANTISSA_POINT + 1)
    build_simulator(SMALL, tmp_path)
    monkeypatch.setattr(simulation, "simulator", lambda config, waves: tmp_path)

    outcome = cli("sim", folder)
    assert outcome.status == 1 and outcome.report["mismatches"] > 0
    assert re.search(
        r"frame 0, layer 'conv0', row 0, column 0, channel \d+", outcome.report["error"]
    )


@pytest.mark.usefixtures("small_board")
def test_waves_are_written(compiled, cli):
    folder = compiled(NETWORKS["perceptron"]()).path
    assert cli("sim", folder, "--frames", 1, "--waves").status == 0
    assert b"$enddefinitions" in (folder / "waves.vcd").read_bytes()


def test_memories_start_random(compiled, rtl):
    from cnnc.hw.protocol import Op
    from cnnc.runtime.packets import BLOCK_STRUCT, Request

    link = rtl(compiled(lenet()).model.quantised.graph, SMALL).link
    link.hello(0)
    (data,) = link.exchange(
        [Request(Op.READ, 0, 1, body=BLOCK_STRUCT.pack(0, 999), reply_bytes=999)]
    )
    assert len(set(data)) > 200


@same_numbers
def test_the_sim_device_equals_the_ref_device_in_outputs_and_traffic(compiled, cli, tmp_path):
    model = lenet()
    folder = compiled(model).path
    np.save(tmp_path / "x.npy", inputs_for(model, 4, seed=2))
    reports, outputs = [], []
    for device in ("ref", "sim"):
        words = ("--source", tmp_path / "x.npy", "--output", tmp_path / "y.npz")
        report = cli("run", folder, "--device", device, *words).report
        reports.append({key: report[key] for key in report.keys() - {"device", "fps"}})
        outputs.append(dict(np.load(tmp_path / "y.npz")))
    assert reports[0] == reports[1] and reports[0]["frames"] == 4
    np.testing.assert_equal(*outputs)
