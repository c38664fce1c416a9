"""What ``cnnc train`` makes of data and a budget before it trains. None of it needs PyTorch."""

import json
import shutil
import subprocess
import sys

import cv2
import pytest
from labelled import write_boxes, write_classes

from cnnc import BadInput
from cnnc.runtime.labels import read_labels
from cnnc.runtime.sources import Source
from cnnc.train.datasets import read_data

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def check(cli):
    return lambda *words: cli("train", "data", "--check", *words)


def kinds(outcome):
    return {finding.split(":")[0] for finding in outcome.report["findings"]}


def test_good_data_has_no_findings_and_a_fifth_is_held_out(check, tmp_path):
    write_classes(tmp_path / "data", {"train": 300, "2 café": 200})
    (tmp_path / "data/__MACOSX").mkdir()
    (tmp_path / "data/notes.json").write_text("{}")
    report = check().report
    assert (report["training_images"], report["held_out_images"]) == (400, 100)
    assert report["classes"] == ["2 café", "train"] and report["findings"] == []


def test_imbalance_copies_and_too_few_tests_are_reported(check, tmp_path):
    train = write_classes(tmp_path / "data/train", {"a": 40, "b": 9})
    test = write_classes(tmp_path / "data/Testing", {"a": 6, "b": 5}, seed=1)
    shutil.copy(train / "a/003.png", test / "a/same.png")
    image = cv2.imread(str(train / "b/001.png"))
    cv2.imwrite(str(test / "b/saved.jpg"), image, [cv2.IMWRITE_JPEG_QUALITY, 95])
    outcome = check()
    assert kinds(outcome) == {"class imbalance", "duplicates across splits", "too few test images"}
    assert outcome.report["held_out_images"] == 11
    assert "saved.jpg = data/train/b/001.png" in outcome.stderr
    assert "'a' has 40 training images and 'b' 9" in outcome.stderr


def test_a_tighter_budget_gives_a_smaller_network(check, tmp_path):
    write_classes(tmp_path / "data", {"a": 12, "b": 12})
    free = check("--board", "icebreaker").report
    tight = check("--board", "icebreaker", "--fps", 2 * free["fps"]).report
    assert tight["macs"] < free["macs"] and tight["fps"] >= 2 * free["fps"] and not tight["paged"]


def test_the_input_suits_the_objects_unless_the_budget_forbids(check, tmp_path):
    write_boxes(tmp_path / "data", 12, size=(240, 320), box=(10, 26))
    assert check().report["input_shape"] == [1, 1, 240, 320]
    write_boxes(tmp_path / "data/valid", 4, size=(240, 320), box=(40, 170), seed=1)
    assert "objects too large for the input" in kinds(check())
    slow = check("--board", "ulx3s-85f", "--fps", 20)
    assert slow.report["fps"] >= 20 and "objects too small for the input" in kinds(slow)


def test_the_layout_of_coco_itself(tmp_path):
    (tmp_path / "annotations").mkdir()
    for seed, (part, count) in enumerate({"train2017": 3, "val2017": 2}.items()):
        write_boxes(tmp_path / part, count, name=f"../annotations/instances_{part}.json", seed=seed)
    data = read_data(tmp_path)
    assert [x.path.parent.name for x in data.training] == ["train2017"] * 3
    assert [x.path.parent.name for x in data.held_out] == ["val2017"] * 2


def edit_labels(change):
    def edit(root):
        coco = json.loads((root / "annotations.json").read_text())
        change(coco)
        (root / "annotations.json").write_text(json.dumps(coco))

    return edit


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda root: (root / "004.png").unlink(), "missing from data: '004.png'"),
        (lambda root: (root / "004.png").write_text("x"), "004.png is not an image"),
        (lambda root: (root / "annotations.json").write_text('{"images": ['), "is not COCO JSON"),
        (edit_labels(lambda coco: coco["images"].pop(2)), "image 2, which is missing"),
        (edit_labels(lambda coco: coco["images"][1].update(width=9)), "001.png is 128x96, not"),
        (edit_labels(lambda coco: coco["annotations"].clear()), "have no boxes"),
        (
            edit_labels(lambda c: [x.update(bbox=[0.2, 0.2, 0.3, 0.4]) for x in c["annotations"]]),
            "Boxes must be in pixels",
        ),
    ],
)
def test_bad_boxes_are_refused_with_the_cause(cli, tmp_path, spoil, cause):
    spoil(write_boxes(tmp_path / "data", 12))
    outcome = cli("train", "data")
    assert outcome.status == 2 and cause in outcome.report["error"]
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


@pytest.mark.parametrize(
    ("counts", "words", "cause"),
    [
        ({"a": 12, "b": 12, "c": 0}, [], "a class is empty: there is no image in data/c"),
        ({"a": 12}, [], "two or more classes"),
        ({"a": 3, "b": 3}, [], "under 8 different images"),
        ({"a": 12, "b": 12}, ["--fps", 1e7], "no board reaches more than"),
        ({"a": 12, "b": 12}, ["--fps", 5000, "--board", "icebreaker"], "use --board colorlight-i9"),
        ({"a": 12, "b": 12}, ["--fps", "nan"], "--fps must be"),
        ({"a": 12, "b": 12}, ["--input-shape", "1x2x9x9"], "--input-shape must be"),
        ({"a": 12, "b": 12}, ["-o", "no/m.onnx"], "a folder that exists"),
    ],
)
def test_bad_classes_and_goals_are_refused_with_the_cause(cli, tmp_path, counts, words, cause):
    write_classes(tmp_path / "data", counts)
    outcome = cli("train", "data", *words)
    assert outcome.status == 2 and cause in outcome.report["error"]


def test_an_earlier_model_is_not_replaced_unasked(cli, tmp_path):
    write_classes(tmp_path / "data", {"a": 12, "b": 12})
    (tmp_path / "data.onnx").write_text("mine")
    assert "pass -o data.onnx" in cli("train", "data").report["error"]
    assert (tmp_path / "data.onnx").read_text() == "mine"


def test_without_pytorch_it_checks_and_says_what_to_install(tmp_path):
    write_classes(tmp_path / "data", {"a": 12, "b": 12})
    code = "import sys; sys.modules['torch'] = None; import cnnc.cli.main as m; sys.exit(m.main())"
    done = subprocess.run([sys.executable, "-c", code, "train", "data"], capture_output=True)
    assert done.returncode == 2
    assert b"too few test images" in done.stderr and b"pip install torch" in done.stderr


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("frame,id,l,t,width,height,keep,x,y,z", "2,7,11,21,30,40,{},5,5,0"),
        ("Frame,ID,BB Top,BB Left,Width (px),Height,Conf\n-,,px,px,px,px,-", "2,7,21,11,30,40,{}"),
        ("flag;h;w;y;x;frame", "{};40,0;30;21;11;2"),
    ],
)
def test_mot_columns_are_found_by_their_names(tmp_path, header, row):
    (tmp_path / "gt.csv").write_text("\n".join([header, row.format(1), row.format(0)]))
    boxes = [(10, 20, 30, 40, False), (10, 20, 30, 40, True)]
    assert read_labels("gt.csv", Source()).frames == {0: [], 1: boxes}


def test_corners_are_not_taken_for_sizes(tmp_path):
    (tmp_path / "gt.csv").write_text("frame,id,x1,y1,x2,y2\n1,1,10,20,40,60")
    with pytest.raises(BadInput, match="corners"):
        read_labels("gt.csv", Source())
