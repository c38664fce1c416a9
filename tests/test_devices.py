"""The real serial and UDP code, with a served board behind it. Packets go to loopback only."""

import errno
import os
import socket
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import serial
from networks import inputs_for, lenet

import cnnc
from cnnc.hw.boards import BOARDS
from cnnc.runtime import transports
from cnnc.sim.interpreter import Interpreter
from cnnc.sim.reference_board import ReferenceBoard
from cnnc.sim.server import TerminalServer, UdpServer

LINKS = ["uart", "eth"]


@pytest.fixture
def model(compiled):
    return compiled(lenet(), board="icebreaker")


@pytest.fixture
def feeds():
    return {"x": inputs_for(lenet(), 3)}


def assert_right(session, feeds):
    np.testing.assert_equal(
        session.run(None, feeds), cnnc.Session(session.compiled).run(None, feeds)
    )


@pytest.mark.parametrize("device", ["sim", "ref"])
@pytest.mark.parametrize("link", LINKS)
def test_a_served_board_gives_the_references_outputs_to_one_host_after_another(
    link, device, model, feeds
):
    with cnnc.serve(model, device, link) as server:
        for _ in range(2):
            with cnnc.Session(model, server.device) as session:
                assert_right(session, feeds)


@pytest.mark.parametrize("link", LINKS)
def test_another_bitstream_is_named_with_the_remedy(link, model, feeds, compiled, tmp_path):
    with cnnc.serve(model, "ref", link) as server:
        other = compiled(lenet(), board="ulx3s-85f")
        with cnnc.Session(other, server.device) as session:
            with pytest.raises(cnnc.CheckFailed, match=f"{model.report['engine_id']}.*cnnc flash"):
                session.run(None, feeds)


class Dumb(ReferenceBoard):
    noise = b""

    def read(self, busy_cycles, silences):
        return self.noise


@pytest.mark.parametrize(
    ("server", "noise"), [(TerminalServer, b""), (TerminalServer, b"login: "), (UdpServer, b"")]
)
def test_a_silent_or_babbling_device_is_named_with_the_remedy(server, noise, model, feeds):
    board = Dumb(model.model.board.engine)
    board.noise = noise
    with server(board) as served, cnnc.Session(model, served.device) as session:
        with pytest.raises(cnnc.CheckFailed, match=r"does not answer; check.*cnnc flash"):
            session.run(None, feeds)


@pytest.mark.parametrize(
    ("device", "cause"),
    [
        ("no/ttyUSB9", "no such port"),
        ("/dev/null", "is it the board's"),
        ("tcp://127.0.0.1:9", "is like udp://"),
        ("udp://127.0.0.1:99999", "out of range"),
    ],
)
def test_a_wrong_port(device, cause, model):
    with pytest.raises(cnnc.BadInput, match=cause):
        cnnc.Session(model, device)


def test_a_port_without_permission(model, monkeypatch):
    def refuse(port):  # root may open anything, so this cannot be had from a file's mode
        raise serial.SerialException(errno.EACCES, "could not open port")

    monkeypatch.setattr(serial.Serial, "open", refuse)
    with pytest.raises(cnnc.BadInput, match="dialout"):
        cnnc.Session(model, "ttyUSB1")


def test_a_serial_port_takes_one_host(model):
    with cnnc.serve(model, "ref", "uart") as server, cnnc.Session(model, server.device):
        with pytest.raises(cnnc.BadInput, match="another program"):
            cnnc.Session(model, server.device)


def test_a_second_host_is_refused_while_a_stream_runs(model, feeds):
    over, failures = threading.Event(), []

    def stream(session):
        try:
            while not over.is_set():
                assert_right(session, feeds)
        except Exception as error:
            failures.append(error)

    with cnnc.serve(model, "ref", "eth") as server, cnnc.Session(model, server.device) as first:
        assert_right(first, feeds)
        loaded, thread = (
            first.statistics["load_bytes"],
            threading.Thread(target=stream, args=[first]),
        )
        thread.start()
        try:
            with cnnc.Session(model, server.device) as second:
                with pytest.raises(cnnc.CheckFailed, match="another host is using"):
                    second.run(None, feeds)
        finally:
            over.set()
            thread.join()
        assert not failures and first.statistics["load_bytes"] == loaded


def test_a_host_that_was_idle_is_told_of_the_one_that_took_over(model, feeds):
    with cnnc.serve(model, "ref", "eth") as server, cnnc.Session(model, server.device) as first:
        assert_right(first, feeds)
        with cnnc.Session(model, server.device) as second:
            assert_right(second, feeds)
            with pytest.raises(cnnc.CheckFailed, match="taken over"):
                first.run(None, feeds)


@contextmanager
def plugged_in(link, engine, place):
    """A board that has just been powered up, always at the same address."""
    board = ReferenceBoard(engine)
    with UdpServer(board, place) if link == "eth" else TerminalServer(board) as server:
        if link == "uart":
            place.unlink(missing_ok=True)
            os.symlink(server.device, place)
        yield server.device if link == "eth" else str(place)


@pytest.mark.parametrize("link", LINKS)
def test_a_run_goes_on_after_the_cable_was_pulled(link, model, feeds, tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as spare:
        spare.bind(("127.0.0.1", 0))
        place = spare.getsockname()[1] if link == "eth" else tmp_path / "ttyUSB1"
    with plugged_in(link, model.model.board.engine, place) as device:
        session = cnnc.Session(model, device)
        assert_right(session, feeds)
    loaded, done = session.statistics["load_bytes"], threading.Event()

    def plug_in_later():
        done.wait(0.5)
        with plugged_in(link, model.model.board.engine, place):
            done.wait()

    thread = threading.Thread(target=plug_in_later)
    thread.start()
    try:
        with session:
            assert_right(session, feeds)
    finally:
        done.set()
        thread.join()
    assert session.statistics["load_bytes"] > 1.9 * loaded


@pytest.fixture
def loader(tmp_path, monkeypatch):
    """Stands in for openFPGALoader, and notes its arguments."""
    script = tmp_path / "bin/openFPGALoader"
    script.parent.mkdir()
    script.write_text('#!/bin/sh\nprintf "%s\\n" "$@" > "$0.called"; echo no cable; exit $FAIL\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(script.parent), prepend=os.pathsep)
    monkeypatch.setenv("FAIL", "0")
    return script.with_suffix(".called")


def verdicts(outcome):
    return {check["check"]: check["ok"] for check in outcome.report["checks"]}


@pytest.mark.usefixtures("loader")
@pytest.mark.parametrize("link", LINKS)
def test_doctor_passes_a_sound_board(link, model, cli):
    with cnnc.serve(model, "ref", link) as server:
        outcome = cli("doctor", model.path, "--device", server.device)
    assert outcome.status == 0 and {"engine", "memory", "arithmetic", "link"} < set(
        verdicts(outcome)
    )


@pytest.mark.usefixtures("loader")
@pytest.mark.parametrize("name", BOARDS)
def test_doctor_needs_no_model(name, cli):
    assert cli("doctor", "--board", name, "--device", "ref").status == 0


@pytest.mark.usefixtures("loader")
@pytest.mark.parametrize("fault", ["memory", "arithmetic", "link"])
def test_doctor_finds_each_fault(fault, model, cli, monkeypatch):
    move, run, write = ReferenceBoard._move, Interpreter.run, ReferenceBoard.write
    calls = iter(range(10**6))

    def stuck_bit(board, *request):
        board._engine.memory[70_001] &= 0xEF
        return move(board, *request)

    def bad_table(engine, *routine):
        engine.tables[256:] |= 1
        run(engine, *routine)

    faults = {
        "memory": (ReferenceBoard, "_move", stuck_bit),
        "arithmetic": (Interpreter, "run", bad_table),
        "link": (ReferenceBoard, "write", lambda b, data: next(calls) == 9 or write(b, data)),
    }
    monkeypatch.setattr(*faults[fault])
    with cnnc.serve(model, "ref", "eth") as server:
        outcome = cli("doctor", model.path, "--device", server.device)
    assert outcome.status == 1
    assert [check for check, ok in verdicts(outcome).items() if not ok] == [fault]
    assert {"memory": "from 70001", "arithmetic": "layer", "link": "--rgmii-delays"}[
        fault
    ] in outcome.report["error"]


def test_doctor_alone_checks_the_host_and_says_what_to_install(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delattr(transports, "socket")
    outcome = cli("doctor")
    assert outcome.status == 1 and "apt install openfpgaloader" in outcome.report["error"]
    assert verdicts(outcome)["synthesis"] and verdicts(outcome)["simulation"]


def test_flash_goes_to_sram_unless_asked(loader, compiled, cli, monkeypatch, tmp_path):
    from cnnc.hw import flow

    (tmp_path / "top.bit").write_bytes(b"bits")
    built = flow.Bitstream(tmp_path / "top.bit", "id", 200, 210, [], 1, 1, 1, 1)
    monkeypatch.setattr(flow, "build", lambda board, connection: built)
    folder = compiled(lenet()).path
    bitstream = str(folder / "ecpix5-85f.bit")
    assert cli("flash", folder).status == 0
    assert loader.read_text().split() == ["--board=ecpix5", "--write-sram", bitstream]
    assert cli("flash", folder, "--permanent", "--loader-board", "ecpix5_r03").status == 0
    assert loader.read_text().split()[:2] == ["--board=ecpix5_r03", "--write-flash"]
    monkeypatch.setenv("FAIL", "1")
    outcome = cli("flash", folder)
    assert outcome.status == 1 and "no cable" in outcome.report["error"]
