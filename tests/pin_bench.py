"""A cocotb bench: the real driver, talking to the design's UART pins through cocotbext-uart."""

import os

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.task import bridge, resume
from cocotb.triggers import Timer, with_timeout
from cocotbext.uart import UartSink, UartSource

import cnnc
from cnnc.compiler.schedule import schedule
from cnnc.hw.config import EngineConfig
from cnnc.runtime.driver import Driver
from cnnc.runtime.link import StreamLink
from cnnc.sim.check import check

CONFIG = EngineConfig(lanes=4, hard_columns=2, segments=2)
CLOCK_PS, BAUD = 5000, 12_000_000


class Pins:
    name = "the pins"

    def __init__(self, dut, baud):
        self.source, self.sink = UartSource(dut.rx, baud=baud), UartSink(dut.tx, baud=baud)
        for model in (self.source, self.sink):
            model.log.setLevel("WARNING")

    @resume
    async def write(self, data):
        await self.source.write(data)

    @resume
    async def read(self, busy_cycles):
        return bytes(await with_timeout(self.sink.read(), 5, "ms"))


@cocotb.test()
async def frames_are_exact(dut):
    pins = Pins(dut, BAUD * float(os.environ["RATE"]))
    Clock(dut.clk, CLOCK_PS, "ps", impl="gpi").start()
    dut.rst.value = 1
    await Timer(256 * CLOCK_PS, "ps")
    dut.rst.value = 0

    graph = cnnc.load(os.environ["MODEL"]).model.quantised.graph
    frames = np.random.default_rng(0).integers(256, size=(2, *graph.input.shape), dtype=np.uint8)
    driver = Driver(schedule(CONFIG, graph), StreamLink(pins), attempts=1)
    verdict = await bridge(check)(graph, driver, frames)
    assert (verdict.frames, verdict.mismatches) == (2, 0)
