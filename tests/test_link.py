"""The protocol, with the real driver at one end and the RTL at the other."""

import os
import pty
import select
import threading
import tty
from contextlib import closing, contextmanager

import numpy as np
import pytest
from conftest import SMALL
from networks import inputs_for, lenet, strided

import cnnc
from cnnc.compiler.reference import Reference
from cnnc.hw.protocol import Op, Status
from cnnc.runtime.link import StreamLink
from cnnc.runtime.packets import (
    BLOCK_STRUCT,
    END,
    Request,
    frame,
    frame_reply,
    reply_header,
    unframe,
)
from cnnc.runtime.transfers import write_bytes
from cnnc.sim.board import SimulatedBoard, simulator


@pytest.fixture
def link():
    with closing(SimulatedBoard(simulator(SMALL), stalls=True)) as board:
        link = StreamLink(board)
        link.hello(0)
        yield link


def read(address, count):
    return Request(Op.READ, address, 1, body=BLOCK_STRUCT.pack(0, count), reply_bytes=count)


def test_every_byte_value_and_run_of_zeros_survives_both_ways(link):
    runs = b"".join(bytes(count) + b"\xdb\xc0" for count in (1, 2, 126, 127, 128, 129, 300))
    data = bytes(range(256)) + b"\xdb\xdc\xdb\xdd" + runs + bytes(5)
    link.exchange(list(write_bytes(Op.WRITE, 16_001, data)))
    before = link.bytes_received
    assert link.exchange([read(16_001, len(data))]) == [data]
    assert link.bytes_received - before == len(frame_reply(reply_header(4) + data)) < 350


@pytest.mark.parametrize(
    "junk",
    [
        END * 5,
        b"\xdb" + END,
        frame(b"\x01"),
        bytes(np.random.default_rng(0).integers(192, size=9000, dtype=np.uint8)) + END,
        Request(Op.WRITE, 0, 1, body=BLOCK_STRUCT.pack(0, 4) + b"evil")
        .encode(3)
        .replace(b"e", b"E"),
    ],
    ids=["empty", "escape", "short", "long", "damaged"],
)
def test_what_is_not_a_sound_request_has_no_effect(link, junk):
    link.exchange(list(write_bytes(Op.WRITE, 0, b"good")))
    link.transport.write(junk)
    assert link.exchange([read(0, 4)]) == [b"good"]


def test_a_request_out_of_sequence_is_refused(link):
    link.exchange(list(write_bytes(Op.WRITE, 0, b"good")))
    link.transport.write(next(write_bytes(Op.WRITE, 0, b"evil")).encode(77))
    link.hello(0)
    assert link.exchange([read(0, 4)]) == [b"good"]


def test_nothing_is_obeyed_before_hello():
    with closing(SimulatedBoard(simulator(SMALL))) as board:
        board.write(read(0, 4).encode(0))
        assert unframe(board.read(0)[:-1]) == bytes([Status.REFUSED, 0])


class Faulty:
    """Loses one request and damages one reply, once it is armed."""

    def __init__(self, board):
        self.board, self.name = board, board.name
        self.lose_request = self.damage_reply = False

    def write(self, data):
        if not self.lose_request:
            self.board.write(data)
        self.lose_request = False

    def read(self, busy_cycles):
        data = self.board.read(busy_cycles)
        if self.damage_reply:
            self.damage_reply, data = False, bytes([data[0] ^ 1]) + data[1:]
        return data


def test_a_fault_on_the_link_never_changes_a_result(compiled, rtl):
    graph = compiled(strided()).model.quantised.graph
    driver = rtl(graph, SMALL, through=Faulty, attempts=2)
    frame = np.random.default_rng(0).integers(256, size=graph.input.shape, dtype=np.uint8)
    for step, fault in enumerate([None, "lose_request", None, "damage_reply", None]):
        frame[10 * step, 7] += 99
        loaded = driver.totals.load_bytes
        if fault:
            setattr(driver.link.transport, fault, True)
        (output,) = graph.outputs
        got = driver.run(frame, skip=True).maps[output]
        np.testing.assert_array_equal(got, Reference(graph).run(frame[None])[output][0])
        assert (driver.totals.load_bytes > loaded) == (bool(fault) or step == 0)


@contextmanager
def serial_port(config):
    """A pseudo-terminal, with the RTL behind it unless ``config`` is None."""
    board_side, host_side = pty.openpty()
    tty.setraw(host_side)
    done = threading.Event()

    def serve(built):
        with closing(SimulatedBoard(built)) as board:
            while not done.is_set():
                while select.select([board_side], [], [], 0.001)[0]:
                    board.write(os.read(board_side, 1 << 16))
                os.write(board_side, board.read(-24_000))

    thread = threading.Thread(target=serve, args=[simulator(config)]) if config else None
    if thread:
        thread.start()
    try:
        yield os.ttyname(host_side)
    finally:
        done.set()
        if thread:
            thread.join()
        os.close(board_side)
        os.close(host_side)


def test_a_serial_port_gives_the_references_outputs(compiled):
    model = lenet()
    # A slow rate makes the host patient enough for a simulator.
    result, feeds = compiled(model, baud=9600), {"x": inputs_for(model, 3)}
    with serial_port(result.model.board.engine) as port, cnnc.Session(result, port) as session:
        np.testing.assert_equal(session.run(None, feeds), cnnc.Session(result).run(None, feeds))


@pytest.mark.parametrize(
    ("config", "baud", "cause"), [(SMALL, 9600, "run cnnc build"), (None, None, "does not answer")]
)
def test_the_wrong_bitstream_or_none_is_a_failed_check(compiled, config, baud, cause):
    model = lenet()
    with serial_port(config) as port, cnnc.Session(compiled(model, baud=baud), port) as session:
        with pytest.raises(cnnc.CheckFailed, match=cause):
            session.run(None, {"x": inputs_for(model, 1)})


def test_a_port_that_does_not_exist(compiled, tmp_path):
    with pytest.raises(cnnc.BadInput, match="no such port"):
        cnnc.Session(compiled(lenet()), str(tmp_path / "ttyUSB9"))
