"""Skipping is exact: the RTL's outputs equal a full run on the held frame, after every frame."""

from unittest import mock

import numpy as np
import pytest
from conftest import SMALL
from networks import NETWORKS, SAME, Net

from cnnc.compiler.reference import Reference
from cnnc.runtime.changes import HeldFrame
from cnnc.runtime.reference_device import ReferenceDriver

# With the same numbers in its packets as on ref, a link takes the same bytes.
same_numbers = mock.patch("secrets.randbelow", lambda _: 0x1134)


def clip(shape):
    """Corner pixels, a still frame, a moving patch, a cut, and the patch again."""
    random = np.random.default_rng(3)
    frame = random.integers(256, size=shape, dtype=np.uint8)
    yield frame.copy()
    for row, column in ((0, 0), (-1, -1), (0, -1)):
        frame[row, column, -1] ^= 0x80
        yield frame.copy()
    yield frame.copy()
    for step in range(6):
        if step == 3:
            frame = random.integers(256, size=shape, dtype=np.uint8)
        top, left = (random.integers(side) for side in shape[:2])
        frame[top : top + 5, left : left + 3] = random.integers(256)
        yield frame.copy()


@same_numbers
def follow(graph, driver, frames):
    """The cycles of each frame, as counted and as predicted."""
    reference, rehearsal = Reference(graph), ReferenceDriver(graph, driver.schedule)
    cycles = []
    for frame in frames:
        answer, wanted = driver.run(frame, skip=True), reference.run(frame[None])
        for map in graph.outputs:
            np.testing.assert_array_equal(answer.maps[map], wanted[map][0])
        cycles.append((answer.cycles, rehearsal.run(frame, skip=True).cycles))
    assert driver.totals.bytes_sent == rehearsal.totals.bytes_sent
    return np.array(cycles).T


@pytest.mark.parametrize("name", ["residual", "strided", "mobile", "pools", "lenet"])
def test_outputs_stay_exact(name, engine, compiled, rtl):
    graph = compiled(NETWORKS[name]()).model.quantised.graph
    counted, predicted = follow(graph, rtl(graph, engine), clip(graph.input.shape))
    assert counted.sum() == pytest.approx(predicted.sum(), rel=0.03)
    assert counted.max() <= 1.05 * counted[0]
    if name in ("residual", "strided"):
        assert counted[1] < 0.5 * counted[0]


@pytest.mark.parametrize(("size", "width", "masked"), [((24, 31), 24, True), ((46, 52), 8, False)])
def test_maps_that_cannot_stay_resident_are_recomputed_with_their_halos(
    size, width, masked, compiled, rtl
):
    """At the larger size no masks fit either, and only the link is spared."""
    net = Net(1, *size)
    a = net.conv("x", 1, width, then="Relu", **SAME)
    b = net.node("Add", a, net.conv(net.conv(a, width, 2, then="Relu", **SAME), 2, width, **SAME))
    c = net.conv(b, width, 16, strides=[2, 2], then="Relu", **SAME)
    model = net.model(net.conv(net.conv(c, 16, 16, then="Relu", **SAME), 16, 2, **SAME))
    graph = compiled(model).model.quantised.graph
    driver = rtl(graph, SMALL)
    masking = driver.schedule.skipping.masking
    assert len(masking.resident) < len(graph.layers) - 1 if masked else masking is None
    counted, _ = follow(graph, driver, frames := list(clip(graph.input.shape)))
    assert counted[1] < (0.5 if masked else 1.05) * counted[0]
    assert driver.totals.bytes_sent < 0.5 * len(frames) * graph.input.elements


def test_a_slow_fade_never_drifts(compiled, rtl):
    graph = compiled(NETWORKS["strided"]()).model.quantised.graph
    random = np.random.default_rng(0)
    start = random.integers(200, size=graph.input.shape)
    rates = np.linspace(0, 1, graph.input.width)[:, None]
    frames = [(start + step * rates).astype(np.uint8) for step in range(20)]
    held = list(map(HeldFrame(6).update, frames))
    assert max(np.abs(a.astype(int) - b).max() for a, b in zip(held, frames, strict=True)) == 6
    counted, _ = follow(graph, rtl(graph, SMALL), held)
    assert counted[1:].mean() < 0.5 * counted[0]


def test_threshold_zero_holds_the_frame_itself():
    frames, held = list(clip((13, 18, 3))), HeldFrame(0)
    for frame in frames:
        np.testing.assert_array_equal(held.update(frame), frame)


@pytest.mark.parametrize("contrast", [1, 0.25, 0.1])
def test_the_default_threshold_ignores_noise_but_not_a_walker_in_any_light(contrast):
    random, held = np.random.default_rng(0), HeldFrame(None)
    scene = np.tile(np.linspace(40, 200, 160)[:, None], (120, 1, 1))

    def shot(scene):
        picture = (scene + random.normal(0, 1.5, scene.shape)) * contrast
        picture[:20, :20] = 255  # a lamp
        return picture.round().astype(np.uint8)

    first = held.update(shot(scene))
    scene[60:80, 80:88] -= 45
    changed = held.update(shot(scene)) != first
    assert changed[60:80, 80:88].all()
    assert changed.sum() == 20 * 8
