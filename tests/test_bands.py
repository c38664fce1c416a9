"""Models that are too large for the memory: bands, pages and slices, all in the RTL."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import ENGINES, SMALL, with_memory
from networks import NETWORKS, SAME, Net
from test_rtl import assert_exact, noise
from test_skipping import clip, follow

import cnnc
from cnnc.compiler.layout import Layout
from cnnc.compiler.schedule import schedule
from cnnc.compiler.spans import ETHERNET
from cnnc.compiler.stage import Room
from cnnc.hw.errors import BadInput
from cnnc.runtime.reference_device import ReferenceDriver
from cnnc.sim import check as check_module
from cnnc.sim.board import simulator

COMPACT = ENGINES["compact"]


@pytest.fixture
def cramped(rtl):
    """Gives a driver that uses only so many bytes of an engine, so that small models are large."""

    def connect(graph, config, memory):
        return rtl(graph, with_memory(config, memory), built=simulator(config))

    return connect


def graph_of(compiled, model):
    return compiled(model).model.quantised.graph


def bottlenecks():
    """Its frame and its narrow maps are far smaller than its wide ones."""
    n = Net(1, 43, 26)
    x = n.conv("x", 1, 6, then="Relu", **SAME)
    wide = n.conv(n.conv(x, 6, 20, (1, 1), then="Tanh"), 20, 20, group=20, then="Relu", **SAME)
    x = n.node("Add", x, n.conv(wide, 20, 6, (1, 1)))
    return n.model(n.conv(x, 6, 3, (5, 2), strides=[3, 2]))


@pytest.mark.parametrize(("config", "memory"), [(SMALL, 32_768), (COMPACT, 28_000)])
def test_bands_keep_large_maps_off_the_link_and_the_frame_on_chip(
    config, memory, compiled, cramped
):
    graph = graph_of(compiled, bottlenecks())
    driver = cramped(graph, config, memory)
    assert max(layer.output.elements for layer in graph.layers) > memory / 2
    assert not driver.schedule.paged
    assert (
        driver.schedule.cycles < 1.2 * schedule(COMPACT if config.compact else SMALL, graph).cycles
    )
    assert_exact(graph, driver)

    driver = cramped(graph, config, memory)
    counted, predicted = follow(graph, driver, frames := list(clip(graph.input.shape))[:4])
    assert list(counted) == list(predicted)
    assert driver.totals.bytes_sent < 0.6 * len(frames) * graph.input.elements


def test_a_frame_and_outputs_larger_than_the_memory_stream_through_it(compiled, cramped):
    net = Net(3, 90, 41)
    x = net.conv(net.conv("x", 3, 4, (5, 1), pads=[3, 0, 1, 0], then="Relu"), 4, 2, **SAME)
    graph = graph_of(compiled, net.model(x, net.conv(x, 2, 1, (2, 1), strides=[4, 1])))
    driver = cramped(graph, COMPACT, 9000)
    written = sum(part.link_bytes for stage in driver.schedule.stages for part in stage.writes)
    assert written == graph.input.elements > 9000 and not driver.schedule.paged
    # Where a round trip is free, no bands share one, and the program stays on chip too.
    unhurried = schedule(driver.schedule.config, graph, ETHERNET._replace(round_trip=0))
    assert unhurried.traffic.sent == graph.input.elements
    assert_exact(graph, driver)


def test_several_bands_share_an_exchange_with_the_host(compiled, cramped):
    net = Net(3, 96, 41)
    x = net.conv(net.conv("x", 3, 40, then="Relu", **SAME), 40, 40, group=40, then="Relu", **SAME)
    graph = graph_of(compiled, net.model(net.conv(x, 40, 2, (1, 1))))
    driver = cramped(graph, SMALL, 3 * SMALL.segment_bytes)
    (run,) = driver.schedule.layout.runs
    assert 1 < len(driver.schedule.stages) == run.trips < run.bands
    assert_exact(graph, driver)


def test_a_frame_that_streams_in_one_band_is_still_followed(compiled, cramped):
    """The planner streams it when memory is short and some of its rows are never read."""
    net = Net(3, 60, 41)
    graph = graph_of(compiled, net.model(net.conv("x", 3, 3, (1, 3), strides=[60, 1])))
    driver = cramped(graph, COMPACT, 20_000)
    (run,) = driver.schedule.layout.runs
    runs = [run._replace(whole=run.whole - {graph.input})]
    layout = Layout(driver.schedule.planner.network, runs, Room(COMPACT, 1024))
    driver.schedule = replace(driver.schedule, layout=layout)
    follow(graph, driver, list(clip(graph.input.shape))[:3])


def test_early_maps_share_a_segment_with_late_weights(compiled, cramped):
    net = Net(1, 35, 39)
    x = net.conv(net.conv("x", 1, 16, then="Relu", **SAME), 16, 24, strides=[9, 9], then="Relu")
    graph = graph_of(compiled, net.model(net.conv(x, 24, 40)))
    driver = cramped(graph, SMALL, 3 * SMALL.segment_bytes)
    (stage,) = driver.schedule.stages
    written = max(job.completes.address + job.completes.size for job in stage.jobs)
    assert SMALL.segment_bytes < written <= stage.weights.address < 2 * SMALL.segment_bytes
    assert_exact(graph, driver)


def test_weights_are_paged_while_the_maps_stay_on_chip(compiled, cramped):
    net = Net(40, 4, 5)
    x = net.conv(net.conv("x", 40, 70, then="Relu", **SAME), 70, 30, then="Relu", **SAME)
    graph = graph_of(compiled, net.model(net.conv(x, 30, 2)))
    driver = cramped(graph, SMALL, 32_768)
    assert driver.schedule.paged and len(driver.schedule.pages) > 2
    assert driver.schedule.traffic.read == 2 * graph.outputs[0].elements
    assert_exact(graph, driver)


@pytest.mark.parametrize("group", [1, 2, 24])
def test_a_row_larger_than_the_memory_is_sliced(group, compiled, cramped):
    net = Net(24, 4, 150)
    x = net.conv("x", 24, 24, (3, 2), group=group, strides=[1, 5], pads=[1, 1, 0, 0], then="Relu")
    pooled = net.node("MaxPool", x, kernel_shape=[2, 3], strides=[1, 2], pads=[0, 1, 0, 1])
    graph = graph_of(compiled, net.model(pooled))
    driver = cramped(graph, COMPACT, 10_000)
    corners = [part.region for stage in driver.schedule.stages for part in stage.reads]
    assert any(region.channel if group > 1 else region.column for region in corners)
    assert_exact(graph, driver)


def test_a_resize_too_wide_for_the_program_is_sliced(compiled, rtl):
    net = Net(3, 2, 230)
    x = net.node("Resize", net.conv("x", 3, 5, **SAME), "", "", [1, 5, 4, 460], mode="linear")
    result = compiled(net.model(net.conv(x, 5, 2)))
    assert not result.report["host_ops"]
    graph = result.model.quantised.graph
    assert_exact(graph, rtl(graph, SMALL))


def test_a_large_depthwise_layer_takes_two_pixels_at_a_time(compiled, rtl):
    net = Net(1, 28, 37)
    x = net.conv(net.conv("x", 1, 7, then="Relu", **SAME), 7, 7, group=7, then="Relu", **SAME)
    graph = graph_of(compiled, net.model(net.conv(x, 7, 2, (1, 1), strides=[2, 2])))
    driver = rtl(graph, SMALL)
    assert [job.steps for job in driver.schedule.stages[0].jobs][1] == 3
    assert_exact(graph, driver)
    follow(graph, rtl(graph, SMALL), list(clip(graph.input.shape))[:3])


def test_maps_beyond_the_instructions_fields_are_cut_up(compiled, rtl):
    for shape, kernel in (((1, 4200, 1), (3, 1)), ((3, 1, 4200), (1, 3))):
        net = Net(*shape)
        graph = graph_of(compiled, net.model(net.conv("x", shape[0], 2, kernel)))
        assert_exact(graph, rtl(graph, SMALL))


def test_each_layer_with_a_pixel_larger_than_the_memory_is_refused(compiled):
    net = Net(600, 3, 3)
    graph = graph_of(compiled, net.model(net.conv("x", 600, 5), net.conv("x", 600, 6)))
    with pytest.raises(BadInput, match=r"'conv0' is too large.*\n.*'conv1' is too large"):
        schedule(replace(SMALL, segments=2), graph)


@pytest.mark.parametrize("name", ["upsampling", "shuffled", "interrupted", "pools"])
def test_joins_upsampling_and_host_steps_in_little_memory(name, compiled, cramped):
    graph = graph_of(compiled, NETWORKS[name]())
    assert_exact(graph, cramped(graph, COMPACT, 11_000))


def test_a_large_model_is_searched_for_its_first_wrong_layer(compiled, cramped, monkeypatch):
    monkeypatch.setattr(check_module, "_MOST_COMPARED", 0)
    graph = graph_of(compiled, bottlenecks())
    layers = list(graph.layers)
    layers[2] = replace(layers[2], weights=-layers[2].weights)
    driver = cramped(replace(graph, layers=tuple(layers)), SMALL, 32_768)
    verdict = check_module.check(graph, driver, noise(graph, 1))
    assert verdict.mismatches and f"layer {layers[2].name!r}" in verdict.first_mismatch


@pytest.mark.parametrize(
    ("board", "shape", "least_fps"),
    [
        ("colorlight-i9", None, 150),
        ("icebreaker", "1x1x120x160", 10),
        ("ecpix5-85f", "1x1x720x1280", 30),
    ],
)
def test_the_bundled_detector_is_not_paged(board, shape, least_fps, tmp_path):
    compiled = cnnc.compile("pedestrian", tmp_path, board=board, input_shape=shape)
    model = compiled.model
    driver = ReferenceDriver(model.quantised.graph, model.schedule)
    driver.run(np.zeros(model.quantised.graph.input.shape, np.uint8))
    totals, read = driver.totals, driver.link.bytes_read
    seconds = model.options.link_seconds(totals.bytes_sent, totals.bytes_received, read)
    assert not compiled.report["paged"]
    assert 1 / (seconds + totals.cycles / model.board.clock_mhz / 1e6) > least_fps
