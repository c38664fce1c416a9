"""Heads, boxes and scores."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest
from networks import Net, inputs_for, perceptron

import cnnc
from cnnc.compiler.heads import parse_detection
from cnnc.compiler.maps import Map
from cnnc.runtime.detection import HeadDecoder
from cnnc.runtime.metrics import average_precision, top1
from cnnc.runtime.stretching import fit

HEAD = "score = 0.6\n[[heads]]\nstride = 8\n"

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def square_finder(compiled, tmp_path):
    """A detector set by hand: it boxes each bright 8x8 cell of a 32x48 input."""
    net, weights = Net(1, 32, 48), np.zeros((5, 1, 8, 8))
    weights[0] = 10 / 64
    model = net.model(net.node("Conv", "x", weights, [-5.0, 0, 0, 0, 0], strides=[8, 8]))
    (tmp_path / "head.toml").write_text(HEAD)
    calib = [picture([(0, i % 6), (1 + i // 6, 0)]) for i in range(12)]
    return compiled(model, calib=calib, std=255, decode="head.toml").path


def picture(cells, side=16):
    """Twice the size of the detector's input."""
    image = np.zeros((64, 96), np.uint8)
    for row, column in cells:
        image[row * side :, column * side :][:side, :side] = 255
    return image


def test_boxes_are_in_the_sources_pixels(square_finder, cli, tmp_path):
    (tmp_path / "images").mkdir()
    for name, cells in (("a", [(1, 4)]), ("b", []), ("c", [(3, 0)])):
        cv2.imwrite(f"images/{name}.png", picture(cells))
    report = cli("run", square_finder, "--source", "images", "--boxes", "b.json").report
    boxes = json.loads((tmp_path / "b.json").read_text())
    assert report["person"] == [True, False, True] and [b["image_id"] for b in boxes] == [0, 2]
    np.testing.assert_allclose(
        [b["bbox"] for b in boxes], [[64, 16, 16, 16], [0, 48, 16, 16]], atol=0.1
    )
    assert boxes[0]["score"] == pytest.approx(1 / (1 + np.exp(-5)), abs=0.001)


def test_a_smaller_scale_finds_a_larger_object(square_finder):
    frames = [picture([(1, 2)], side=32)]
    (result,) = cnnc.Session(square_finder).stream(frames, scales=[0.5])
    np.testing.assert_allclose(result.boxes[:, :4], [[64, 32, 32, 32]], atol=0.1)


def test_any_function_can_decode_and_overlaps_are_suppressed(square_finder):
    def decode(outputs):
        return [[0, 0, 10, 10, 0.7], [1, 0, 10, 10, 0.9], [20, 20, 5, 5, 0.8], [30, 9, 5, 5, 0.1]]

    (result,) = cnnc.Session(square_finder).stream([picture([])], decode=decode)
    np.testing.assert_allclose(result.boxes, [[2, 0, 20, 20, 0.9], [40, 40, 10, 10, 0.8]])


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["NHWC", "NCHW"])
def test_a_yolo_head(order):
    detection = parse_detection({"heads": [{"anchors": [[5, 9], [10, 30]]}]}, "test")
    grid = np.full((1, 3, 4, 12), -20.0)
    grid[0, 2, 1, 6:] = 0, np.log(3), np.log(2), 0, 0, np.log(4)
    boxes = HeadDecoder(detection, Map("x", 48, 64, 1), 0.1)({"y": grid.transpose(order)})
    np.testing.assert_allclose(boxes, [[24 - 10, 44 - 15, 20, 30, 0.4]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("score = 0.5", "describes no output"),
        ("[[heads]\n", "is not TOML"),
        ("[[heads]]\nstrides = 8", "no setting 'strides'"),
        ("[[heads]]\nanchors = [1, 2]", "anchors cannot be"),
        ("[[heads]]\noutput = 'y'", "must be one of"),
        ("[[heads]]\noutput = 'clip1'", "not a grid"),
    ],
)
def test_a_bad_description_is_refused(compiled, tmp_path, text, cause):
    (tmp_path / "head.toml").write_text(text)
    with pytest.raises(cnnc.BadInput, match=cause):
        compiled(perceptron(), decode="head.toml")


MOT = "1,1,65,17,16,16,1\n2,1,1,1,16,16,1\n2,2,81,49,16,16,0\n3,1,1,49,16,16,1\n3,2,33,33,16,16,1\n"


@pytest.mark.parametrize(
    "text",
    [
        MOT,
        "\ufeffframe;id;x;y;w;h;flag\r\n\r\n" + MOT.replace(",", ";").replace("\n", "\r\n"),
        None,
    ],
    ids=["mot", "spreadsheet", "coco"],
)
def test_eval_gives_average_precision(square_finder, cli, tmp_path, text):
    """Three of four are found, and one more that is to be ignored."""
    (tmp_path / "images").mkdir()
    for index, cells in enumerate([[(1, 4)], [(0, 0), (3, 5)], [(3, 0)]]):
        cv2.imwrite(f"images/{index}.png", picture(cells))
    rows = np.loadtxt(MOT.splitlines(), int, delimiter=",").tolist()
    coco = {
        "images": [{"id": 7 * n, "file_name": f"images/{n - 1}.png"} for n in (3, 1, 2)],
        "annotations": [
            {"image_id": 7 * n, "category_id": 1, "bbox": [x - 1, y - 1, w, h], "iscrowd": 1 - flag}
            for n, _, x, y, w, h, flag in rows
        ],
    }
    labels = tmp_path / ("gt.txt" if text else "gt.json")
    labels.write_bytes((text or json.dumps(coco)).encode())
    report = cli("eval", square_finder, "--source", "images", "--labels", labels).report
    assert (report["metric"], report["samples"]) == ("ap50", 3)
    assert report["float"] == report["fixed"] == pytest.approx(76 / 101)


def test_eval_gives_top1(compiled, cli):
    net = Net(3)
    model = net.model(net.node("MatMul", "x", np.eye(3)))
    inputs = np.eye(3)[np.arange(20) % 3] + inputs_for(model, 20) / 9
    np.savez("data.npz", x=inputs, y=np.r_[[1] * 4, np.arange(4, 20) % 3], short=[1, 2])
    words = ("eval", compiled(model).path, "--source", "data.npz:x", "--labels")
    report = cli(*words, "data.npz:y").report
    assert (report["metric"], report["float"], report["fixed"]) == ("top1", 0.85, 0.85)
    assert "2 labels for 20 samples" in cli(*words, "data.npz:short").report["error"]


def test_intervals():
    # Wilson's interval for 8 of 10, from the tables.
    assert top1(np.arange(10) < 8).interval == pytest.approx((0.490, 0.943), abs=0.001)
    truth = {index: [(0, 0, 9, 9, 0)] for index in range(100)}
    found = {index: np.array([[0, 0, 9, 9, 0.9]])[: index % 2] for index in truth}
    assert average_precision(truth, found, run=1).interval == pytest.approx((0.4, 0.6), abs=0.03)


def test_a_live_stream_drops_old_frames_and_its_end_is_reported(square_finder):
    count, hurry = 150, threading.Event()

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for shade in range(count):
                data = cv2.imencode(".jpg", np.full((64, 96), shade, np.uint8))[1].tobytes()
                head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
                self.wfile.write(head % len(data) + data + b"\r\n")
                hurry.wait(0.01)

    with HTTPServer(("127.0.0.1", 0), Camera) as server:
        serving = threading.Thread(target=server.handle_request)
        serving.start()
        url, shades = f"http://user:secret@127.0.0.1:{server.server_port}/", []
        with pytest.raises(cnnc.BadInput, match=r"http://127.0.0.1:\d+/ stopped giving frames"):
            for result in cnnc.Session(square_finder).stream(url):
                shades.append(int(result.sample.picture.mean().round()))
                hurry.set()
                serving.join()
                time.sleep(0.2)
    assert len(shades) < count / 4 and shades[-1] >= count - 3


STREET = Path(__file__).parents[1] / "examples/street.mp4"


@pytest.mark.parametrize("shape", [None, "1x1x300x400"])
def test_the_bundled_detector_comes_calibrated_at_any_size(shape):
    model = cnnc.compile("pedestrian", input_shape=shape)
    assert model.report["calibrated"] and model.report["device_macs"] == model.report["macs"]
    session = cnnc.Session(model)
    # Five to seven people are in view all through the clip.
    counts = [len(result.boxes) for result in session.stream(STREET)]
    assert min(counts) >= 1 and 2 <= np.mean(counts) <= 7
    assert not next(session.stream([np.full((240, 320), 90, np.uint8)])).person


def test_the_bundled_detector_skips_exactly_in_the_rtl():
    verdict = cnnc.simulate(cnnc.compile("pedestrian"), STREET, frames=4)
    assert verdict.mismatches == 0 and max(verdict.cycles[1:]) < verdict.cycles[0] / 2


def test_an_empty_cell_in_the_labels_is_refused(square_finder, cli, tmp_path):
    cv2.imwrite("a.png", picture([]))
    (tmp_path / "gt.txt").write_text("1,1,65,17,16,16,1\n1,2,65,17,,16,1,-1\n")
    outcome = cli("eval", square_finder, "--source", "a.png", "--labels", "gt.txt")
    assert outcome.status == 2 and "line 2 of gt.txt" in outcome.report["error"]


@pytest.mark.parametrize("size", [(576, 768), (100, 77), (120, 160), (41, 90), (54, 72), (20, 30)])
def test_a_grey_picture_is_fitted_by_area(size):
    picture = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
    wanted = cv2.resize(picture.astype(np.float32), (32, 24), interpolation=cv2.INTER_AREA)
    got = fit(picture, Map("x", 24, 32, 1), bgr=False)[..., 0]
    # A mean that lies halfway between two levels may go to either.
    clear = abs(wanted % 1 - 0.5) > 0.001
    opencvs = cv2.resize(picture, (32, 24), interpolation=cv2.INTER_AREA)
    np.testing.assert_array_equal(got[clear], opencvs[clear])
    assert abs(got - wanted).max() < (0.501 if size > (24, 32) else 1)
