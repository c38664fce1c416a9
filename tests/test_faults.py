"""The checks can fail: each of these single faults in the gateware is caught."""

import inspect
import textwrap

import pytest
from conftest import SMALL
from networks import residual
from test_rtl import assert_exact
from test_skipping import clip, follow

from cnnc.hw.engine.engine import Engine
from cnnc.hw.engine.lane import Requantiser
from cnnc.hw.engine.window import Window
from cnnc.sim.board import build_simulator

FAULTS = {
    "rounding": (Requantiser, "elaborate", "biased[:31])", "biased[:31] & ~1)"),
    "saturation": (Requantiser, "elaborate", "byte | scaled[16:].any().replicate(8)", "byte"),
    "padding": (Window, "elaborate", "pads[half][column % 3]", "pads[half][column % 3] ^ 1"),
    "address": (Window, "_fetch", "(self.fetch.wrapped, 1)", "(self.fetch.wrapped, 0)"),
    "halo": (Engine, "elaborate", "result.any() for", "(result > 1) for"),
}


@pytest.mark.fuzz
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught(fault, compiled, rtl, monkeypatch, tmp_path):
    block, method, right, wrong = FAULTS[fault]
    source, scope = textwrap.dedent(inspect.getsource(getattr(block, method))), {}
    assert source.count(right) == 1
    exec(source.replace(right, wrong), vars(inspect.getmodule(block)), scope)
    monkeypatch.setattr(block, method, scope[method])
    build_simulator(SMALL, tmp_path)

    graph = compiled(residual()).model.quantised.graph
    with pytest.raises(AssertionError, match=r"the RTL has|not equal"):
        assert_exact(graph, rtl(graph, SMALL, built=tmp_path))
        follow(graph, rtl(graph, SMALL, built=tmp_path), clip(graph.input.shape))
