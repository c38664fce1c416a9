"""Training learns from COCO folders, and the exported file computes what the network does."""

import json
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest

torch = pytest.importorskip("torch")

from cnnc.train import detector, network  # noqa: E402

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
    assert f"cannot read the image {tmp_path / 'person.png'}" in capsys.readouterr().err
