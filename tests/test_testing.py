"""Simulation from a user's own tests and CI."""

import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from networks import inputs_for, lenet

import cnnc
from cnnc.compiler.reference import Reference

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def disagreement(monkeypatch):
    run = Reference.run

    def one_bit_off(self, samples):
        maps = run(self, samples)
        maps[self.graph.outputs[0]][..., 2] ^= 1
        return maps

    monkeypatch.setattr(Reference, "run", one_bit_off)


@pytest.mark.parametrize("count", [2, 9])
def test_every_sample_is_simulated_and_nothing_is_written(saved, tmp_path, count):
    samples = inputs_for(lenet(), count)
    verdict = cnnc.testing.assert_bit_exact(saved(lenet()), samples, board="icebreaker")
    assert verdict.frames == count and [path.name for path in tmp_path.iterdir()] == ["model.onnx"]

    model = cnnc.compile("model.onnx", board="icebreaker")
    assert cnnc.testing.assert_bit_exact(model, samples).cycles == verdict.cycles
    assert not cnnc.load(model).model.calibrated


@pytest.mark.usefixtures("disagreement")
def test_a_mismatch_fails_the_assertion_and_the_junit_case(compiled, cli):
    model = compiled(lenet(), board="icebreaker")
    with pytest.raises(AssertionError, match=r"layer 'gemm\d+', row 0, column 0, channel 2"):
        cnnc.testing.assert_bit_exact(model)
    assert cli("sim", model.path, "--junit", "sim.xml").status == 1
    suite = ElementTree.parse("sim.xml").find("testsuite")
    assert suite.get("failures") == "1"
    assert "channel 2" in suite.find("testcase/failure").get("message")


def test_the_workflow_runs_and_a_later_error_replaces_its_pass(saved, cli):
    saved(lenet())
    np.save("samples.npy", inputs_for(lenet(), 8))
    workflow = (Path(__file__).parents[1] / "examples/ci/cnnc.yml").read_text()
    assert [cli(*shlex.split(x)).status for x in re.findall("run: cnnc (.*)", workflow)] == [0, 0]
    (case,) = ElementTree.parse("build/sim.xml").iter("testcase")
    assert [child.tag for child in case] == ["system-out"]

    assert cli("sim", "<\x1b>", "--junit", "build/sim.xml").status == 2
    (error,) = ElementTree.parse("build/sim.xml").iter("error")
    assert "<?> is not a compiled model" in error.get("message")
