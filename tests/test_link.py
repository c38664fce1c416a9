"""The protocol, with the real link at one end and the RTL or the reference board at the other."""

import random
from contextlib import closing

import numpy as np
import pytest
from conftest import ENGINES, SMALL
from networks import NETWORKS, Net, strided

from cnnc.compiler.reference import Reference
from cnnc.compiler.schedule import schedule
from cnnc.hw.errors import CheckFailed
from cnnc.hw.protocol import FREE, UART_BITS, Op, Status
from cnnc.runtime.driver import Driver
from cnnc.runtime.link import LinkError, StreamLink
from cnnc.runtime.packets import ABORT, BLOCK_STRUCT, END, Request, decode_reply, frame
from cnnc.runtime.transfers import write_bytes
from cnnc.sim.board import SimulatedBoard, simulator
from cnnc.sim.check import check
from cnnc.sim.reference_board import ReferenceBoard


def simulated(config=SMALL):
    return SimulatedBoard(simulator(config), stalls=True)


@pytest.fixture(params=[simulated, ReferenceBoard])
def board(request):
    with closing(request.param(SMALL)) as board:
        yield board


def greeted(board, config=SMALL):
    link = StreamLink(board, config)
    link.hello(0)
    return link


def read(address, count):
    return Request(Op.READ, address, 1, body=BLOCK_STRUCT.pack(0, count), reply_bytes=count)


def write(address, data):
    return list(write_bytes(Op.WRITE, address, data))


def test_every_byte_value_and_run_of_zeros_survives_both_ways(board):
    runs = b"".join(bytes(count) + b"\xdb\xc0" for count in (1, 2, 126, 127, 128, 129, 300))
    data, link = bytes(range(256)) + b"\xdb\xdc\xdb\xdd" + runs + bytes(5), greeted(board)
    link.exchange(write(16_001, data))
    before = link.bytes_received
    assert link.exchange([read(16_001, len(data))]) == [data]
    assert link.bytes_received - before < 350 and not link.retries


@pytest.mark.parametrize(
    "junk",
    [
        END * 5,
        b"\xdb" + END,
        frame(b"\x01"),
        bytes(np.random.default_rng(0).integers(192, size=9000, dtype=np.uint8)) + END,
        write(0, b"evil")[0].encode(77),
        write(0, b"evil")[0].encode(FREE),
        Request(Op.HELLO, 77).encode(FREE),
    ],
    ids=["empty", "escape", "short", "long", "misnumbered", "unowned", "late hello"],
)
def test_what_is_not_the_next_sound_request_has_no_effect(board, junk):
    link = greeted(board)
    link.exchange(write(0, b"good"))
    board.write(junk)
    assert link.exchange([read(0, 4)]) == [b"good"]


def test_a_damaged_request_is_not_obeyed_and_a_probe_says_so(board):
    board.write(Request(Op.HELLO, 0x11223344).encode(FREE).replace(b"\x22", b"\x23"))
    board.write(Request(Op.PROBE).encode(FREE, tag=9))
    assert decode_reply(board.read(0)[:-1]) == (Status.REFUSED, 9, FREE, b"")


def test_a_reset_and_another_host_are_told_apart(board):
    first = greeted(board)
    board.write(ABORT)
    with pytest.raises(LinkError, match="was reset"):
        first.exchange(write(0, b"mine"))
    first.hello(0)
    second = greeted(board)
    second.exchange(write(0, b"ours"))
    with pytest.raises(CheckFailed, match="another host has taken over"):
        first.exchange(write(0, b"mine"))
    assert second.exchange([read(0, 4)]) == [b"ours"]


@pytest.mark.parametrize("name", ["small", "compact"])
def test_no_requests_can_hang_the_engine_for_good(name, compiled):
    """Random requests with right numbers and CRCs: runaway programs, endless reads and all."""
    config, draw = ENGINES[name], random.Random(0)
    graph = compiled(NETWORKS["perceptron"]()).model.quantised.graph
    frames = np.random.default_rng(0).integers(256, size=(1, *graph.input.shape), dtype=np.uint8)
    with closing(simulated(config)) as board:
        for last in [*Op, Op.RUN, Op.RUN]:
            board.write(ABORT)
            board.read(0)
            for number, op in enumerate([*draw.choices(list(Op)[1:4], k=3), last]):
                fields = draw.getrandbits(32), draw.getrandbits(16), draw.getrandbits(16)
                board.write(Request(op, *fields, draw.randbytes(draw.randrange(40))).encode(number))
            board.read(0)
            driver = Driver(schedule(config, graph), StreamLink(board, config), attempts=1)
            assert check(graph, driver, frames).mismatches == 0


class Faulty:
    """Loses, doubles, delays or damages a share of the packets, both ways."""

    name, remedy, shared, patience = "a bad cable", "", False, (20, 20)

    def __init__(self, board, share):
        self.board, self.share, self.draw = board, share, random.Random(1)
        self.reset_in, self.faults = None, 0
        self._late, self._partial = {"in": [], "out": []}, b""

    def _spoil(self, packet, way):
        late, self._late[way] = self._late[way], []
        fault = self.draw.randrange(4) if self.draw.random() < self.share else None
        self.faults += fault is not None
        if fault == 2:
            self._late[way] = [*late, packet]
            return b""
        if fault == 3:
            at = self.draw.randrange(len(packet))
            packet = packet[:at] + bytes([packet[at] ^ 1 << at % 8]) + packet[at + 1 :]
        return packet * {0: 0, 1: 2}.get(fault, 1) + b"".join(late)

    def write(self, data):
        for packet in filter(None, data.split(END)):
            if self.reset_in == 1:
                self.board.write(ABORT)
            self.reset_in = self.reset_in - 1 if self.reset_in else None
            self.board.write(self._spoil(packet + END, "out"))

    def read(self, busy_cycles, silences):
        while data := self.board.read(busy_cycles):
            *packets, self._partial = (self._partial + data).split(END)
            if got := b"".join(self._spoil(packet + END, "in") for packet in packets):
                return got
        return b""


@pytest.mark.parametrize(
    ("make", "frames", "share"),
    [(ReferenceBoard, 1000, 0.05), (ReferenceBoard, 100, 0.3), (simulated, 20, 0.05)],
)
def test_faults_on_the_link_and_resets_never_change_a_result(make, frames, share, compiled):
    graph = compiled(strided()).model.quantised.graph
    (output,), reference, draw = graph.outputs, Reference(graph), np.random.default_rng(0)
    picture = draw.integers(256, size=graph.input.shape, dtype=np.uint8)
    with closing(make(SMALL)) as board:
        cable = Faulty(board, share)
        driver = Driver(schedule(SMALL, graph), StreamLink(cable, SMALL))
        for index in range(frames):
            top, left = draw.integers(50, size=2)
            size = 60 if index % 4 == 0 else 6
            picture[top : top + size, left : left + size] += np.uint8(draw.integers(1, 256))
            resets, loaded = index % 50 == 7, driver.totals.load_bytes
            cable.reset_in = 2 if resets else None
            answer = driver.run(picture, skip=True)
            wanted = reference.run(picture[None])[output][0]
            np.testing.assert_array_equal(answer.maps[output], wanted)
            assert (driver.totals.load_bytes > loaded) == (resets or index == 0)
        assert driver.link.retries > cable.faults / 8 > frames * share / 2


def test_a_lost_count_of_cycles_is_asked_for_again(compiled):
    graph = compiled(strided()).model.quantised.graph
    with closing(simulated()) as board:
        driver = Driver(schedule(SMALL, graph), StreamLink(Faulty(board, 0.25), SMALL))
        picture = np.zeros(graph.input.shape, np.uint8)
        assert {driver.run(picture).cycles for _ in range(8)} == {driver.schedule.cycles}


@pytest.mark.parametrize("name", ["residual", "mobile", "pools", "upsampling"])
def test_the_reference_board_equals_the_reference(name, engine, compiled):
    graph = compiled(NETWORKS[name]()).model.quantised.graph
    driver = Driver(schedule(engine, graph), StreamLink(ReferenceBoard(engine), engine))
    frames = np.random.default_rng(0).integers(256, size=(2, *graph.input.shape), dtype=np.uint8)
    assert check(graph, driver, frames).mismatches == 0


class SlowAdapter:
    """A UART in made-up time, whose adapter holds replies until its 16 ms timer runs out."""

    name, remedy, shared, patience = "an adapter", "", False, (2, 2)

    def __init__(self, board, baud):
        self.board, self.byte_s = board, UART_BITS / baud
        self.now = self._sent_by = self._replied_by = 0.0
        self._coming = []

    def write(self, data):
        for packet in filter(None, data.split(END)):
            self._sent_by = max(self._sent_by, self.now) + (len(packet) + 1) * self.byte_s
            self.board.write(packet + END)
            reply = self.board.read(0)
            self._replied_by = max(self._replied_by, self._sent_by) + len(reply) * self.byte_s
            self._coming.append((self._replied_by + 0.016, reply))

    def read(self, busy_cycles, silences):
        due, reply = self._coming.pop(0)
        self.now = max(self.now, due)
        return reply


def test_frames_take_nine_tenths_of_a_uarts_rate_despite_its_adapters_latency(compiled):
    net, config = Net(1, 240, 320), ENGINES["ecpix5"]
    graph = compiled(net.model(net.conv("x", 1, 2, (8, 8), strides=[40, 40]))).model.quantised.graph
    adapter = SlowAdapter(ReferenceBoard(config), 3_000_000)
    driver = Driver(schedule(config, graph), StreamLink(adapter, config))
    frames = np.random.default_rng(0).integers(256, size=(4, *graph.input.shape), dtype=np.uint8)
    driver.run(frames[0])
    started = adapter.now
    for picture in frames:
        driver.run(picture)
    assert frames.size * adapter.byte_s / (adapter.now - started) > 0.9
