"""Whatever our parsers are fed, they give a sound result or a refusal."""

import json
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from conftest import SMALL
from hypothesis import given
from hypothesis import strategies as st
from test_link import greeted, read, simulated, write

import cnnc
from cnnc.compiler.heads import read_detection
from cnnc.compiler.options import Options
from cnnc.hw.protocol import FREE
from cnnc.runtime.labels import read_labels
from cnnc.runtime.link import StreamLink
from cnnc.runtime.packets import END, Reply, decode_reply
from cnnc.runtime.sources import Frames

ROOT = Path(__file__).parents[1]
FRAMING = st.sampled_from([b"\xc0", b"\xdb", b"\xdb\xdc", b"\xdb\x7f", b"\0\0\0", b"\xff"])
WORDS = st.sampled_from(
    [b"nan", b"inf", b"-1", b"0", b"1e999", b"9" * 30, b"[]", b"{}", b'""', b"true", b"null", b"\n"]
)


@st.composite
def spoiled(draw, original, pieces):
    """``original`` with a few stretches replaced."""
    data = bytearray(original)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, max(len(original), 32)))
        data[at : at + draw(st.integers(0, 4))] = draw(pieces | st.binary(max_size=4))
    return bytes(data)


@given(st.lists(FRAMING | st.binary() | st.integers(1, 300).map(bytes)), st.data())
def test_a_reply_comes_through_whole_or_not_at_all(parts, data):
    reply = Reply(0, 0xC0, 0xDB00_00C0, b"".join(parts))
    framed = reply.encode()[:-1]
    assert END not in framed and decode_reply(framed) == reply
    assert decode_reply(data.draw(spoiled(framed, FRAMING))) in (reply, None)


class Scripted:
    name, remedy, shared, patience = "a script", "", False, (3, 3)

    def __init__(self, replies):
        self.replies = iter(replies)

    def write(self, data):
        pass

    def read(self, busy_cycles, silences):
        return next(self.replies, b"")


@given(st.data())
def test_the_link_takes_only_the_answer_that_it_asked_for(data):
    link = StreamLink(Scripted([]), SMALL)
    link._first = link._number = 1000
    numbers = st.integers(998, 1006) | st.just(FREE)
    replies = st.builds(Reply, st.integers(0, 2), st.integers(0, 6), numbers, st.binary(max_size=5))
    script = data.draw(st.lists(replies))
    link.transport.replies = iter(reply.encode() for reply in script)
    with suppress(cnnc.CheckFailed):
        _, body = link.exchange([*write(0, b"good"), read(0, 4)])
        assert len(body) == 4 and any((r.status, r.body) == (0, body) for r in script)


@pytest.fixture(scope="module")
def gateware():
    with closing(simulated()) as board:
        link = greeted(board)
        link.exchange(write(0, b"good"))
        yield link


@given(data=st.data())
def test_the_gateware_obeys_no_spoiled_request(gateware, data):
    request = write(0, b"evil")[0].encode(gateware._number)[:-1]
    junk = data.draw(spoiled(request, FRAMING))
    # Any byte after an escape can stand for one, a last escape is no byte, and nothing is a reset.
    packets = {packet.rstrip(b"\xdb") for packet in junk.split(END)}
    if b"\xdb" not in request and not {request, bytes(4)} & packets:
        gateware.transport.write(junk + END)
    assert gateware.exchange([read(0, 4)]) == [b"good"]


@given(data=st.data())
def test_a_damaged_folder_is_refused_or_gives_the_same_outputs(data, tmp_path):
    stored = ROOT / "tests/stored/format1"
    damaged = data.draw(spoiled((stored / "compiled.npz").read_bytes(), st.binary(min_size=1)))
    (tmp_path / "compiled.npz").write_bytes(damaged)
    with suppress(cnnc.BadInput), np.load(stored / "expected.npz") as expected:
        (got,) = cnnc.Session(tmp_path).run(None, {"x": expected["x"]})
        np.testing.assert_allclose(got, expected["y"], rtol=1e-5)


COCO = {
    "images": [{"id": 0, "file_name": "a.png", "width": 64, "height": 48}],
    "categories": [{"id": 1, "name": "person"}],
    "annotations": [{"image_id": 0, "category_id": 1, "bbox": [1, 2, 30, 40], "iscrowd": 0}],
}
LABELS = {"gt.txt": b"1,1,10,20,30,40,1\n2,1,11,21,30,40,0\n", "gt.json": json.dumps(COCO).encode()}


@pytest.mark.parametrize("name", LABELS)
@given(data=st.data())
def test_labels_are_refused_or_give_real_boxes(name, data, tmp_path):
    (tmp_path / name).write_bytes(data.draw(spoiled(LABELS[name], WORDS)))
    with suppress(cnnc.BadInput):
        frames = read_labels(str(tmp_path / name), Frames([])).frames
        boxes = np.array([box for frame in frames.values() for box in frame], float)
        assert min(frames) >= 0 and np.isfinite(boxes).all() and (boxes[:, 2:4] >= 0).all()


@given(data=st.data())
def test_a_head_is_refused_or_within_its_limits(data, tmp_path):
    original = (ROOT / "examples/heads/mcunet_person.toml").read_bytes()
    (tmp_path / "head.toml").write_bytes(data.draw(spoiled(original, WORDS)))
    with suppress(cnnc.BadInput):
        detection = read_detection(tmp_path / "head.toml")
        assert 0 <= detection.score <= 1 and 0 <= detection.nms_iou <= 1
        assert all(np.isfinite(head.anchors).all() for head in detection.heads)


@given(spoiled((ROOT / "hw/descriptions/ecpix5-85f.toml").read_bytes(), WORDS))
def test_a_boards_description_is_refused_or_complete(text):
    with suppress(cnnc.BadInput):
        options = Options(board="mine", description=text.decode(errors="replace"))
        assert options.link_seconds(1, 1, 1) > 0 and options.target.engine.memory_bytes
