"""Random graphs: the reference against onnxruntime, and the engines against the reference."""

from contextlib import closing, contextmanager
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import onnx
import pytest
from conftest import with_memory
from hypothesis import assume, event, given, reject, settings
from hypothesis import strategies as st
from networks import float_outputs
from onnx.numpy_helper import to_array
from random_networks import cases

import cnnc
from cnnc.compiler.operators.linear import WEIGHTED
from cnnc.compiler.schedule import schedule
from cnnc.compiler.stage import Room
from cnnc.compiler.submodels import evaluator
from cnnc.hw.boards import BOARDS
from cnnc.runtime.driver import Driver
from cnnc.runtime.link import StreamLink
from cnnc.sim.board import SimulatedBoard, simulator
from cnnc.sim.check import check
from cnnc.sim.reference_board import ReferenceBoard

DRAWS = 12
ONE_FOR_EACH_ENGINE = list({board.engine: name for name, board in BOARDS.items()}.values())


@contextmanager
def compiled(case, board):
    with TemporaryDirectory() as folder:
        onnx.save(case.model, f"{folder}/model.onnx")
        yield cnnc.compile(f"{folder}/model.onnx", folder, calib=case.inputs, board=board)


def noisy_outputs(case, seed=0):
    """Those of the float model, with the noise of 8 bits on its input, kernels and tensors.

    Equal values round alike, so with an odd seed they share their error. The last seed really
    rounds, as no noise makes small values exactly zero.
    """
    model, random = case.oracle, np.random.default_rng(seed)
    count = len(case.inputs)

    def noisy(values, step=0):
        if values.dtype != np.float32:
            return values
        values = np.nan_to_num(values, posinf=0, neginf=0)  # noise may leave a function's domain
        half = max(abs(values).max() / 255, step / 2)
        if seed == DRAWS - 1 and half:
            return np.rint(values / (2 * half)) * np.float32(2 * half)
        errors = random.uniform(-half, half, values.size).astype(np.float32)
        if seed % 2:
            errors = errors[np.unique(values, return_inverse=True)[1]]
        return values + errors.reshape(values.shape)

    tensors = {x.name: np.array([to_array(x)] * count) for x in model.graph.initializer}
    tensors |= {"x": noisy(case.inputs[:, None]), "": [None] * count}
    for node in model.graph.node:
        inputs = [tensors[name] for name in node.input]
        if node.op_type in WEIGHTED:
            inputs[1] = noisy(inputs[1])
        by_sample = map(
            evaluator(model, node),
            (
                [x if x is None else np.asarray(x) for x in sample]
                for sample in zip(*inputs, strict=True)
            ),
        )
        for name, values in zip(node.output, zip(*by_sample, strict=True), strict=True):
            tensors[name] = noisy(np.array(values), case.steps.get(name, 0))
    return [np.concatenate(tensors[output.name]) for output in model.graph.output]


def rms(values):
    return np.sqrt(np.square(values, dtype=float).mean())


@st.composite
def clips(draw, shape):
    """Noise, in which random pixels or boxes then change."""
    random = np.random.default_rng(draw(st.integers(0, 999)))
    frames = [random.integers(256, size=shape, dtype=np.uint8)]
    for share in draw(
        st.lists(st.sampled_from((0.003, 0, 0.03, 1, "box")), min_size=2, max_size=4)
    ):
        mask = np.zeros((*shape[:2], 1), bool)
        top, left = (random.integers(side) for side in shape[:2])
        if share == "box":
            mask[top : top + random.integers(1, 9), left : left + random.integers(1, 9)] = True
        elif share:
            mask = random.random(mask.shape) < share
            mask[top, left] = True
        extreme = random.choice(np.uint8([0, 255]), shape)
        frames.append(np.where(mask, extreme, frames[-1]))
    return frames


def assert_engine_exact(draw, graph, config, board):
    """With all of the memory or too little, and with skipping or without."""
    maps, weights = config.memory_bytes, draw(st.sampled_from((None, None, 2, 0.4)))
    if weights:
        largest = max(layer.output.elements for layer in graph.layers)
        maps = 60 * config.lanes + int(largest * draw(st.sampled_from((1, 0.5, 2))))
        weights = int(weights * sum(layer.weights.size for layer in graph.layers))
        weights += 2000 + 2 * config.lanes * max(x.weights[:, 0].size for x in graph.layers)
        memory = weights + (maps + 4096 if config.compact else config.segment_bytes)
        config = with_memory(config, min(memory, config.memory_bytes))
    real, skip = Room.for_maps, draw(st.booleans())
    with mock.patch.object(Room, "for_maps", lambda room, used: min(real(room, used), maps)):
        try:
            plan = schedule(config, graph)
        except cnnc.BadInput:
            if not weights:
                raise
            reject()
        event("paged" if plan.paged else "on chip")
        event("in bands" if any(run.bands > 1 for run in plan.layout.runs) else "whole maps")
        event("masked" if skip and plan.skipping and plan.skipping.masking else "not masked")
        driver = Driver(plan, StreamLink(board, config), attempts=1)
        verdict = check(graph, driver, draw(clips(graph.input.shape)), skip=skip)
    assert (verdict.first_mismatch, verdict.mismatches) == (None, 0)
    return None if skip else (verdict.cycles[0], plan.cycles)


@given(cases(), st.sampled_from(ONE_FOR_EACH_ENGINE), st.data())
def test_the_reference_tracks_onnxruntime_and_the_schedule_equals_it(case, board, data):
    with compiled(case, board) as model:
        outputs = cnnc.Session(model).run(None, {"x": case.inputs})
    for index, (got, exact) in enumerate(
        zip(outputs, float_outputs(case.oracle, case.inputs), strict=True)
    ):
        assert got.shape == exact.shape
        # One draw may miss a step in a function. What is always zero is given a range of one.
        allowed = (4 * rms(noisy_outputs(case, seed)[index] - exact) for seed in range(DRAWS))
        floor = 0 if exact.any() else 1 / 255
        assert any(rms(got - exact) <= max(noise, floor) for noise in allowed)

    graph, config = model.model.quantised.graph, BOARDS[board].engine
    if graph.layers:
        assert_engine_exact(data.draw, graph, config, ReferenceBoard(config))


@pytest.fixture(scope="module", params=ONE_FOR_EACH_ENGINE)
def simulated(request):
    with closing(SimulatedBoard(simulator(BOARDS[request.param].engine), stalls=True)) as board:
        yield request.param, board


@settings(max_examples=max(settings().max_examples // 20, 8))
@given(case=cases(), data=st.data())
def test_the_rtl_equals_the_reference(simulated, case, data):
    name, board = simulated
    with compiled(case, name) as model:
        graph = model.model.quantised.graph
    assume(graph.layers)
    if cycles := assert_engine_exact(data.draw, graph, BOARDS[name].engine, board):
        counted, predicted = cycles
        assert counted == predicted
