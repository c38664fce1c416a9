"""A cocotb bench: the generic engine's Verilog, through cocotbext-axi with random stalls."""

import itertools
import os
import random
from pathlib import Path

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, with_timeout
from cocotbext.axi import AxiStreamBus, AxiStreamSink, AxiStreamSource

import cnnc
from cnnc.compiler.reference import Reference
from cnnc.hw.protocol import Status
from cnnc.runtime.packets import END, decode_reply
from cnnc.runtime.streams import request_streams


@cocotb.test()
async def the_streams_load_and_run_the_model(dut):
    folder = Path(os.environ["MODEL"])
    model, draw = cnnc.load(folder).model, random.Random(0)
    graph = model.quantised.graph
    dut.aresetn.value = 0
    Clock(dut.aclk, 5, "ns", impl="gpi").start()
    source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis"), dut.aclk, dut.aresetn, False)
    sink = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis"), dut.aclk, dut.aresetn, False)
    for side in (source, sink):
        side.log.setLevel("WARNING")
        side.set_pause_generator(draw.random() < 0.2 for _ in itertools.count())
    await ClockCycles(dut.aclk, 16)
    dut.aresetn.value = 1

    async def send(stream):
        await source.send(stream)
        frames = [await with_timeout(sink.recv(), 1, "ms") for _ in range(stream.count(END))]
        replies = [decode_reply(bytes(frame.tdata)[:-1]) for frame in frames]
        assert {reply.status for reply in replies} == {Status.DONE}
        return replies

    await send((folder / "load.bin").read_bytes())
    picture = np.random.default_rng(0).integers(256, size=graph.input.shape, dtype=np.uint8)
    streams = (folder / "frame.bin").read_bytes(), request_streams(model.schedule, picture)[1]
    for frame, stream in zip((0 * picture, picture), streams, strict=True):
        *_, ran, read, _ = await send(stream)
        assert int.from_bytes(ran.body, "little") == model.schedule.cycles
        wanted = Reference(graph).run(frame[None])[graph.outputs[0]]
        assert read.body == wanted.astype("<u2").tobytes()
