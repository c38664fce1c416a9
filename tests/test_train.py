"""Training learns from class folders and boxes, and its file computes what the network does."""

import json
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
from labelled import write_boxes, write_classes

torch = pytest.importorskip("torch")

import cnnc  # noqa: E402
from cnnc.train import designs, detector, export, network  # noqa: E402

# These steps are tiny, and on a busy machine threads spend minutes waiting for each other.
torch.set_num_threads(1)


def write_folder(folder: Path) -> None:
    """One image with a dark figure, one without, and a test image that must never be opened."""
    image = np.full((150, 200, 3), 170, np.uint8)
    cv2.imwrite(str(folder / "empty.png"), image)
    cv2.circle(image, (80, 38), 8, (30, 30, 30), -1)
    image[46:84, 66:94] = image[84:126, 70:78] = image[84:126, 82:90] = 30
    cv2.imwrite(str(folder / "person.png"), image)
    coco = {
        "images": [
            {"id": 1, "file_name": "person.png"},
            {"id": 2, "file_name": "empty.png"},
            {"id": 3, "file_name": "absent.png", "split": "test"},
        ],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [64, 30, 32, 96]}],
    }
    (folder / "annotations.json").write_text(json.dumps(coco))


def test_a_short_run_exports_a_model_that_finds_the_figure(tmp_path: Path) -> None:
    write_folder(tmp_path)
    output = tmp_path / "model.onnx"
    net = detector.train([tmp_path], output, steps=200, batch=1, device="cpu")

    session = onnxruntime.InferenceSession(output)
    metadata = session.get_modelmeta().custom_metadata_map
    (mean,), (std,) = json.loads(metadata["cnnc.mean"]), json.loads(metadata["cnnc.std"])
    grey = cv2.imread(str(tmp_path / "person.png"), cv2.IMREAD_GRAYSCALE)
    assert grey is not None
    pixels = cv2.resize(grey, (96, 72), interpolation=cv2.INTER_AREA)[None, None].astype(np.float32)
    (head,) = session.run(None, {"image": (pixels - mean) / std})

    assert head.shape == (1, 5, 9, 12)
    raw = net(torch.from_numpy(pixels)).detach()
    offsets = np.reshape(json.loads(metadata["cnnc.decode"])["heads"][0]["offsets"], (5, 1, 1))
    wanted = raw.numpy()[0] - offsets
    is_open, is_shut = wanted[0] > 0, wanted[0] < -0.5
    assert is_open.any() and is_shut.any() and not head[0][:, is_shut].any()
    np.testing.assert_allclose(head[0][:, is_open], wanted[:, is_open].clip(0), atol=0.011)
    logits, boxes = network.decode(raw)
    np.testing.assert_allclose(boxes[0, logits.argmax(), :2], (38.4, 37.4), atol=8)


def test_an_unreadable_image_is_named(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    write_folder(tmp_path)
    (tmp_path / "person.png").write_text("not an image")
    assert detector.main([str(tmp_path), "-o", str(tmp_path / "model.onnx")]) == 2
    assert f"{tmp_path / 'person.png'} is not an image" in capsys.readouterr().err


def test_class_folders_become_a_model_that_compiles_with_no_options(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "shapes", {"2": 40, "10": 40, "0": 40})
    report = cli("train", "shapes", "--board", "icebreaker", "--fps", 200, "--steps", 150).report
    low, high = report["fixed_interval"]
    assert report["fps"] >= 200 and report["samples"] == 24 and 0.75 < low < report["fixed"] <= high
    assert cli("sim", report["folder"], "--source", "shapes/2", "--frames", 1).status == 0

    write_classes(tmp_path / "fresh", {"2": 10, "10": 10, "0": 10}, seed=1)
    assert cli("shapes.onnx", "-o", "again").status == 0
    assert cli("eval", "again", "--source", "fresh").report["fixed"] > 0.9


def test_fine_tuning_learns_a_wide_object_that_is_no_person(cli, tmp_path):
    data = write_boxes(tmp_path / "crates", 30)
    report = cli("train", data, "--steps", 160, "-o", tmp_path / "m.onnx").report
    assert report["bundled"] < 0.2 and report["fixed"] > 0.8 and report["metric"] == "ap50"


def test_fine_tuning_starts_from_what_the_bundled_detector_computes(tmp_path):
    original = cnnc.compile("pedestrian", tmp_path).model.source()
    noise = np.random.default_rng(0).uniform(0, 255, (12, 16))
    pixels = cv2.resize(noise, (320, 240))[None, None].astype(np.float32)
    net = network.Network(designs.PEDESTRIAN)
    net.adopt(export.detector_weights(designs.PEDESTRIAN, original), torch.from_numpy(pixels))

    def head(model):
        model.graph.output.add(name="head.sum")
        session = onnxruntime.InferenceSession(model.SerializeToString())
        return session.run(["head.sum"], {"image": (pixels - 128) / 64})[0]

    adopted = export.to_onnx(designs.PEDESTRIAN, net.weights())
    np.testing.assert_allclose(head(adopted), head(original), atol=0.05)
