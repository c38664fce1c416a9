"""The commands as a user meets them: reports, files, and bad input."""

import base64
import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from networks import SAME, Net, float_outputs, inputs_for, lenet, residual, snr_db

import cnnc

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def assert_refused(outcome, cause):
    assert outcome.status == 2
    assert cause in outcome.report["error"] and cause in outcome.stderr


def write_video(path, count=12):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (108, 88))
    scene = cv2.resize(
        np.random.default_rng(0).integers(256, size=(9, 11, 3), dtype=np.uint8), (108, 88)
    )
    for step in range(count):
        writer.write(cv2.circle(scene.copy(), (10 + 3 * step, 40), 6, (255, 255, 255), -1))
    writer.release()


def test_compile_reports_the_promised_keys_and_prints_a_table(cli, saved, tmp_path):
    net = Net(3, 9, 11)
    model = net.model(net.conv("x", 3, 5))
    model.graph.node[0].name = "[red]\x1b[2Jodd name"
    report = cli(saved(model)).report
    promised = "board engine_id input_shape macs device_macs peak_macs cycles clock_mhz"
    promised += " paged host_ops layers"
    assert report.keys() >= set(promised.split()) and report["peak_macs"] >= 256
    assert json.loads((tmp_path / "model.cnnc/report.json").read_text()).items() <= report.items()

    command = [sys.executable, "-m", "cnnc.cli.main", "model.onnx"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "[red]?[2Jodd name" in printed and "5x7x9" in printed and "8,505" in printed


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "not an ONNX model"),
        (b"hello, this is text\n" * 9, "not an ONNX model"),
        (lenet().SerializeToString()[:900], "not an ONNX model"),
    ],
    ids=["missing", "empty", "text", "truncated"],
)
def test_a_bad_model_file_leaves_nothing_behind(cli, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    assert_refused(cli("m.onnx", "-o", "out"), cause)
    assert {path.name for path in tmp_path.iterdir()} <= {"m.onnx"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (
            ["--calib", "wrong.npy"],
            "has shape (9, 18, 22), but input 'x' needs (samples, 1, 18, 22)",
        ),
        (["--calib", "none.npy"], "No such file"),
        (["--calib", "two.npz"], "it has a, b"),
        (["--calib", "flat.npy"], "flat or all alike"),
        (["--calib", "two.npz:a"], "has 3 of the 8 or more samples"),
        (["--calib", "clip.avi"], "--std 255"),
        (["--calib", "pixels.npy", "--std", "255"], "far outside the input's range"),
        (["--mean", "3"], "--mean needs --std"),
        (["--std", "1", "2"], "2 values for 1 input"),
        (["--std", "0"], "--std above 0"),
        (["--board", "zedboard"], "choose from icebreaker, colorlight-i9"),
        (
            ["--input-shape", "1x1x5x5"],
            "Conv 'conv3': onnxruntime cannot run it on float32 1x6x1x1",
        ),
        (["--input-shape", "1x1x99999x99999"], "elements"),
        (["--baud", "fast"], "not a whole number"),
    ],
)
def test_bad_options_leave_no_folder(cli, saved, tmp_path, words, cause):
    np.save("wrong.npy", np.zeros((9, 18, 22)))
    np.save("flat.npy", np.ones((20, 1, 18, 22)))
    np.save("pixels.npy", 85 * (inputs_for(lenet(), 9) + 1))
    np.savez("two.npz", a=inputs_for(lenet(), 3), b=[1])
    write_video("clip.avi")
    assert_refused(cli(saved(lenet()), "-o", "out", *words), cause)
    assert not (tmp_path / "out").exists()


def test_a_free_input_size_is_asked_for(cli, saved):
    net = Net(3, "height", "width")
    path = saved(net.model(net.conv("x", 3, 4)))
    assert_refused(cli(path), "--input-shape")
    assert cli(path, "--input-shape", "1x3x8x12").report["input_shape"] == [1, 3, 8, 12]


def test_a_missing_weights_file_is_named(cli, tmp_path):
    onnx.save(lenet(), "m.onnx", save_as_external_data=True, location="m.data")
    assert cli("m.onnx").status == 0
    (tmp_path / "m.data").unlink()
    assert_refused(cli("m.onnx"), "m.data")


def test_the_first_real_source_calibrates_once(cli, saved, tmp_path):
    model = residual()
    assert not cli(saved(model), "-o", "out").report["calibrated"]
    inputs = 100 * inputs_for(model, 20)
    np.save("few.npy", inputs[:2])
    np.save("x.npy", inputs.astype(np.float64))
    np.save("loud.npy", 50 * inputs)
    assert_refused(cli("run", "out", "--source", "few.npy"), "8 or more samples")

    report = cli("run", "out", "--source", "x.npy", "--frames", 5, "--output", "y.npz").report
    (got,) = np.load("y.npz").values()
    assert snr_db(float_outputs(model, inputs[:5])[0], got) > 30 and report["saturated"] < 0.01

    stored = (tmp_path / "out/compiled.npz").read_bytes()
    outcome = cli("run", "out", "--source", "loud.npy")
    # Nearly all of the input is, and it is a quarter of the values that cross the link.
    assert outcome.report["saturated"] == pytest.approx(0.25, abs=0.02)
    assert "beyond the calibrated ranges" in outcome.stderr
    assert (tmp_path / "out/compiled.npz").read_bytes() == stored


def test_pixels_need_their_scaling(cli, compiled):
    write_video("clip.avi")
    assert_refused(cli("run", compiled(residual()).path, "--source", "clip.avi"), "--std")


def test_held_frames_give_the_same_outputs_when_run_whole(cli, compiled):
    write_video("clip.avi")
    folder = compiled(residual(), calib="clip.avi", mean=[120, 110, 100], std=64).path
    words = ("run", folder, "--source", "clip.avi")
    skipped = cli(*words, "--threshold", 20, "--held", "held.npy", "--output", "a.npz").report
    whole = cli(*words, "--no-skip", "--held", "all.npy", "--output", "b.npz").report
    assert skipped["bytes_sent"] < whole["bytes_sent"] / 2 and skipped["cycles"] < whole["cycles"]
    assert 0 < np.abs(np.load("held.npy") - np.load("all.npy")).max() * 64 <= 20

    cli("run", folder, "--source", "held.npy", "--output", "c.npz")
    np.testing.assert_equal(dict(np.load("a.npz")), dict(np.load("c.npz")))
    cli(*words, "--threshold", 0, "--output", "d.npz")
    np.testing.assert_equal(dict(np.load("b.npz")), dict(np.load("d.npz")))


def test_a_folder_of_images_as_people_have_them(cli, compiled, tmp_path):
    net = Net(3, 6, 8)
    write_video("clip.avi")
    folder = compiled(net.model(net.conv("x", 3, 2, **SAME)), calib="clip.avi", std=255).path
    images = tmp_path / "mes imagés"
    images.mkdir()
    cv2.imwrite(str(images / "a.PNG"), np.full((9, 7, 4), (10, 20, 30, 255), np.uint8))
    cv2.imwrite(str(images / "b.png"), np.full((30, 50), 77 * 257, np.uint16))
    (images / "notes.txt").write_text("stray")
    (images / "c.jpg").write_text("broken")
    assert_refused(cli("run", folder, "--source", images, "--held", "held.npy"), "c.jpg")
    np.testing.assert_allclose(
        255 * np.load("held.npy")[:, :, 0, 0], [[30, 20, 10], [77] * 3], 1e-5
    )


def test_a_truncated_video_is_named_and_its_results_are_kept(cli, compiled, tmp_path):
    write_video("clip.avi", 40)
    folder = compiled(residual(), calib="clip.avi", std=255).path
    data = (tmp_path / "clip.avi").read_bytes()
    (tmp_path / "cut.avi").write_bytes(data[: len(data) // 2])
    outcome = cli("run", folder, "--source", "cut.avi", "--output", "y.npz", "--video", "out.mp4")
    assert_refused(outcome, "cut.avi is cut short")
    (kept,) = np.load("y.npz").values()
    assert 10 < len(kept) == cv2.VideoCapture("out.mp4").get(cv2.CAP_PROP_FRAME_COUNT) < 30


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--source", "97"], "cannot open camera 97"),
        (["--source", "nothing.mp4"], "no such file"),
        (["--source", "model.onnx"], "is not a video"),
        (["--source", "x.npy", "--held", "x.npy"], "different names"),
        (["--source", "x.npy", "--output", "no/y.npz"], "folder does not exist"),
        (["--source", "x.npy", "--boxes", "b.json"], "--decode"),
        (["--source", "nan.npy"], "sample 0 of nan.npy has NaN"),
    ],
)
def test_bad_run_options(cli, compiled, words, cause):
    np.save("x.npy", inputs_for(lenet(), 2))
    np.save("nan.npy", np.nan * inputs_for(lenet(), 2))
    assert_refused(cli("run", compiled(lenet()).path, *words), cause)


def test_compiling_keeps_other_files_and_gives_the_same_bytes_twice(cli, saved, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/mine.txt").write_text("mine")
    contents = []
    for _ in range(2):
        assert cli(saved(lenet()), "-o", "out").status == 0
        contents.append({path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()})
    assert contents[0] == contents[1] and contents[0]["mine.txt"] == b"mine"

    (tmp_path / "report.json").write_text("mine")
    assert_refused(cli("model.onnx", "-o", "."), "report.json is not cnnc's")
    assert (tmp_path / "report.json").read_text() == "mine"


def test_a_damaged_or_absent_folder(cli, compiled):
    assert_refused(cli("sim", "nowhere"), "not a compiled model")
    file = compiled(lenet()).path / "compiled.npz"
    file.write_bytes(file.read_bytes()[:-500])
    assert_refused(cli("sim", file.parent), "is damaged")


def test_session_names_the_tensors_that_it_has(compiled):
    session, x = cnnc.Session(compiled(lenet())), inputs_for(lenet(), 1)
    with pytest.raises(cnnc.BadInput, match="input is 'x'"):
        session.run(None, {"y": x})
    with pytest.raises(cnnc.BadInput, match=r"outputs are \['softmax"):
        session.run(["z"], {"x": x})


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)

    def pictures(self):
        files = (base64.b64decode(x.removeprefix("data:image/png;base64,")) for x in self.links)
        return [cv2.imdecode(np.frombuffer(x, np.uint8), cv2.IMREAD_GRAYSCALE) for x in files]


def test_the_page_keeps_names_as_text_and_shows_true_feature_maps(compiled):
    net = Net(1, 9, 11)
    model = net.model(net.conv("x", 1, 3, then="Relu"))
    name = model.graph.node[0].name = '"><script>alert("é")</script>{{ 7 * 7 }}<img src=//x>'
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "<iframe>"
    result = compiled(model)
    page = Page(result.path / "report.html")
    assert name in page.text and not page.tags & {"script", "iframe", "link"}
    assert f"{result.report['layers'][0]['cycles']:,}" in page.text

    (maps,) = float_outputs(model, inputs_for(model, 32)[:1])[0]
    wanted = [255 * (map - map.min()) / np.ptp(map) for map in maps]
    _, _, *pictures = page.pictures()
    np.testing.assert_allclose(pictures[:3], wanted, atol=0.51)
    assert 30 < snr_db(np.array(wanted), np.array(pictures[3:])) < 50


def test_the_layer_that_loses_most_signal_is_named(cli, saved):
    """A large part that two channels share cancels, and leaves their rounding errors."""
    net = Net(2, 6, 7)
    x = net.conv("x", 2, 2, then="Tanh", **SAME)
    x = net.node("Conv", x, np.reshape([1, 0.02, 1, -0.02], (2, 2, 1, 1)), np.full(2, 2.0))
    lossy = net.node("Conv", net.node("Relu", x), np.reshape([9.0, -9], (1, 2, 1, 1)))
    model = net.model(net.conv(net.node("Tanh", lossy), 1, 4))
    np.save("x.npy", inputs_for(model, 32))
    report = cli(saved(model), "--calib", "x.npy").report
    assert report["layers"][report["lossiest_layers"][0]]["name"] == lossy
    assert f"lost in layer 2 '{lossy}'" in "".join(Page(Path("model.cnnc/report.html")).text)
