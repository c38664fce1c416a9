"""A cocotb bench: the real driver, talking to a board's top level through bus models.

It writes what it measured to the file that FIGURES names.
"""

import json
import os
from pathlib import Path

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.queue import Queue
from cocotb.simtime import get_sim_time
from cocotb.task import bridge, resume
from cocotb.triggers import SimTimeoutError, Timer, with_timeout
from cocotbext.eth import GmiiFrame, RgmiiSink, RgmiiSource
from cocotbext.uart import UartSink, UartSource
from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.l2 import ARP, Ether

import cnnc
from cnnc.compiler.reference import Reference
from cnnc.hw.protocol import UDP_PORT, Op
from cnnc.runtime.driver import Driver
from cnnc.runtime.link import StreamLink
from cnnc.runtime.packets import BLOCK_STRUCT, END, Request
from cnnc.runtime.transfers import write_bytes
from cnnc.runtime.transports import datagrams

HOST_MAC, HOST_IP, HOST_PORT = "02:00:00:00:00:01", "127.0.0.1", 40_000


class Pins:
    name, remedy, shared, patience = "the pins", "", False, (7, 7)

    def __init__(self, options):
        self.clock_mhz = options.target.clock_mhz

    def set_rate(self, rate):
        pass

    @resume
    async def read(self, busy_cycles, silences):
        try:
            wait = round(self.wait_us + 2 * busy_cycles / self.clock_mhz)
            return bytes(await with_timeout(self.receive(), wait, "us"))
        except SimTimeoutError:
            return b""


class UartPins(Pins):
    def __init__(self, dut, options):
        super().__init__(options)
        self._pins, self._bit_ns = (dut.board_0__rx__io, dut.board_0__tx__io), 1e9 / options.baud
        self.wait_us = 6000 * 10e6 / options.baud
        self.set_rate(1)

    def set_rate(self, rate):
        """The bus model's bits last whole nanoseconds, so the error is rounded away from zero."""
        baud = 1e9 / ((np.ceil if rate < 1 else np.floor)(self._bit_ns / rate) + 0.1)
        self.source, self.sink = UartSource(self._pins[0], baud), UartSink(self._pins[1], baud)
        self.source.log.setLevel("WARNING")

    async def receive(self):
        """A whole reply: by the wall clock its bytes come slowly enough to pass for noise."""
        data = bytearray()
        while not data.endswith(END):
            data += await self.sink.read(1)
        return data

    @resume
    async def write(self, data):
        await self.source.write(data)


class EthernetPins(Pins):
    """A host that knows only the board's IP address."""

    wait_us = 200

    def __init__(self, dut, options):
        super().__init__(options)
        # 250 ppm slow, and so unrelated to the oscillator.
        Clock(dut.phy_0__rx_clock__io, 8002, "ps", impl="gpi").start()
        rx = dut.phy_0__rx_data__io, dut.phy_0__rx_control__io, dut.phy_0__rx_clock__io
        self.source = RgmiiSource(*rx)
        self.sink = RgmiiSink(dut.phy_0__tx_data__io, dut.phy_0__tx_control__io, dut.phy_tx_clock)
        self.ip, self.mac = options.ip, "ff:ff:ff:ff:ff:ff"
        self.datagrams, self.others = Queue(), Queue()
        self.receive = self.datagrams.get

    def send(self, packet):
        frame = Ether(src=HOST_MAC, dst=self.mac) / packet
        self.source.send_nowait(GmiiFrame.from_payload(bytes(frame)))

    async def listen(self):
        while True:
            frame = await self.sink.recv()
            assert frame.check_fcs()
            packet = Ether(bytes(frame.get_payload()))
            if ARP in packet and packet[ARP].op == 1:
                mine = {"hwsrc": HOST_MAC, "psrc": HOST_IP}
                self.send(ARP(op=2, hwdst=packet.src, pdst=packet[ARP].psrc, **mine))
            elif UDP in packet:
                assert (packet.dst, packet[IP].dst) == (HOST_MAC, HOST_IP)
                assert (packet.sport, packet.dport) == (UDP_PORT, HOST_PORT)
                self.datagrams.put_nowait(bytes(packet[UDP].payload)[: packet[UDP].len - 8])
            else:
                self.others.put_nowait(packet)

    async def find_and_ping(self):
        self.sink.clear()
        cocotb.start_soon(self.listen())
        self.send(ARP(hwsrc=HOST_MAC, psrc=HOST_IP, pdst=self.ip))
        self.mac = (await with_timeout(self.others.get(), 20, "us"))[ARP].hwsrc
        self.send(IP(src=HOST_IP, dst=self.ip) / ICMP(id=7, seq=9) / bytes(range(56)))
        echo = await with_timeout(self.others.get(), 20, "us")
        wanted = ICMP(type="echo-reply", id=7, seq=9) / bytes(range(56))
        assert bytes(echo[ICMP]) == bytes(wanted)

    @resume
    async def write(self, data):
        for datagram in datagrams(data):
            udp = UDP(sport=HOST_PORT, dport=UDP_PORT)
            self.send(IP(src=HOST_IP, dst=self.ip) / udp / datagram)


def pixel_rate(link, size):
    """Bytes a second from the first request to the last acknowledgement. The last are read back."""
    pixels = np.random.default_rng(1).bytes(size)
    now = resume(_now)
    started = now()
    link.exchange(list(write_bytes(Op.WRITE, 0, pixels)))
    seconds = now() - started
    read = Request(Op.READ, size - 3000, 1, body=BLOCK_STRUCT.pack(0, 3000), reply_bytes=3000)
    assert link.exchange([read]) == [pixels[-3000:]]
    return size / seconds


def recover_with_a_full_buffer(link):
    endless = Request(Op.RUN, 0, 0xFFFF).encode(link._number)
    link.transport.write(
        endless + b"".join(r.encode(5) for r in write_bytes(Op.WRITE, 0, bytes(9000)))
    )
    link.hello(0)


async def _now():
    return get_sim_time("sec")


@cocotb.test()
async def frames_are_exact(dut):
    model = cnnc.load(os.environ["MODEL"]).model
    board, over_ethernet = model.board, os.environ["LINK"] == "eth"
    period = 2 * round(1e6 / board.oscillator.mhz / 2)
    Clock(dut.board_0__oscillator__io, period, "ps", impl="gpi").start()
    dut.board_0__rx__io.value = 1
    pins = (EthernetPins if over_ethernet else UartPins)(dut, model.options)
    pins.source.log.setLevel("WARNING")
    pins.sink.log.setLevel("WARNING")

    def lit():
        return int(dut.board_0__leds__io.value) & 1 != board.leds.active_low

    await Timer(1, "ns")
    assert not lit()
    await Timer(20, "us")
    assert lit() or len(dut.board_0__leds__io) == 1
    pins.sink.clear()
    if over_ethernet:
        await pins.find_and_ping()

    graph, link = model.quantised.graph, StreamLink(pins, board.engine)
    frames = np.random.default_rng(0).integers(256, size=(2, *graph.input.shape), dtype=np.uint8)
    driver, wanted = Driver(model.schedule, link, attempts=1), Reference(graph).run(frames)
    for index, rate in enumerate([0.98, 1.02]):
        pins.set_rate(rate)
        answer = await bridge(driver.run)(frames[index])
        for map in graph.outputs:
            np.testing.assert_array_equal(answer.maps[map], wanted[map][index])
        await Timer(10, "us")  # the last stop bit
    figures = {"cycles": answer.cycles}
    if over_ethernet:
        size = min(320 * 240, board.engine.memory_bytes)
        figures["MB/s"] = await bridge(pixel_rate)(link, size) / 1e6
    assert link.retries == 0
    if over_ethernet:
        await bridge(recover_with_a_full_buffer)(link)
    Path(os.environ["FIGURES"]).write_text(json.dumps(figures))
