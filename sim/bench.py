"""The cocotb bench: it clocks the harness and carries bytes between it and the host's driver."""

import os
from multiprocessing.connection import Connection
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import First, RisingEdge, Timer

from .wire import MAILBOX_BYTES, PATIENCE, SEED_VARIABLE, SOCKET_VARIABLE

PERIOD = 2
RESET_CYCLES = 256


@cocotb.test()
async def serve(dut: Any) -> None:
    host = Connection(int(os.environ[SOCKET_VARIABLE]))
    dut.seed.value = int(os.environ[SEED_VARIABLE])
    dut.post.value = dut.ack.value = dut.more.value = post = ack = 0
    dut.rst.value = 1
    Clock(dut.clk, PERIOD, impl="gpi").start()
    await Timer(RESET_CYCLES * PERIOD)
    dut.rst.value = 0

    waiting = bytearray()
    while True:
        try:
            message = host.recv_bytes()
        except (EOFError, ConnectionError):
            return
        (patience,) = PATIENCE.unpack_from(message)
        waiting += message[PATIENCE.size :]
        reply = b""
        while not reply:
            dut.more.value = bool(waiting)
            await Timer(PERIOD)  # what was written last has now taken effect
            if not dut.wake.value:
                timeout = Timer(patience * PERIOD)
                if await First(RisingEdge(dut.wake), timeout) is timeout:
                    break
                await Timer(1)
            if waiting and dut.taken.value:
                chunk = waiting[:MAILBOX_BYTES]
                del waiting[:MAILBOX_BYTES]
                dut.request.value = int.from_bytes(chunk, "little")
                dut.request_length.value = len(chunk)
                dut.post.value = post = 1 - post
            if dut.reply_ready.value:
                length = int(dut.reply_length.value)
                reply = int(dut.reply.value).to_bytes(MAILBOX_BYTES, "big")[-length:]
                dut.ack.value = ack = 1 - ack
        host.send_bytes(reply)
