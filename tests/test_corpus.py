"""Real models, data and video. None of it is in the repository: see docs/performance.md."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from corpus import CLASSIFIERS, float_classes, labelled_set

import cnnc

pytestmark = pytest.mark.corpus

MOST_MS = {"mlperf_resnet8": 0.20, "mlperf_vww96": 0.30, "mlperf_kws_dscnn": 0.11}


@pytest.fixture
def corpus():
    return Path(os.environ["CNNC_CORPUS"])


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_compiled_with_no_options(name, corpus, cli, tmp_path):
    path, folder = corpus / "models" / f"{name}.onnx", tmp_path / "out"
    report = cli(path, "-o", folder).report
    assert not report["paged"] and report["device_macs"] == report["macs"]

    inputs, labels = labelled_set(corpus, name)
    np.save(tmp_path / "x.npy", inputs)
    cli("run", folder, "--source", tmp_path / "x.npy", "--output", tmp_path / "y.npz")
    (fixed,) = np.load(tmp_path / "y.npz").values()
    answers = float_classes(onnx.load(path), inputs), fixed.argmax(axis=1)
    right = [np.count_nonzero(classes == labels) for classes in answers]
    assert right[0] - right[1] <= 0.005 * len(labels)

    verdict = cnnc.simulate(folder, inputs, frames=2)
    assert (verdict.mismatches, verdict.cycles) == (0, [report["cycles"]] * 2)
    assert verdict.cycles[0] / report["clock_mhz"] / 1e3 <= MOST_MS.get(name, 0.1)


def test_video_through_the_rtl_equals_the_reference(corpus, cli, tmp_path):
    folder = tmp_path / "out"
    cli(corpus / "models/mlperf_vww96.onnx", "--std", 255, "-o", folder)
    outputs = []
    for device in ("sim", "ref"):
        words = ("--source", corpus / "video/vtest.avi", "--frames", 4, "--device", device)
        assert cli("run", folder, *words, "--output", tmp_path / "y.npz").report["frames"] == 4
        outputs.append(dict(np.load(tmp_path / "y.npz")))
    np.testing.assert_equal(*outputs)
