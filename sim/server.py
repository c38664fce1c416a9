"""Stands a simulated board behind a pseudo-terminal or a UDP port on loopback."""

import os
import select
import socket
import threading
import tty
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from cnnc.hw.errors import BadInput
from cnnc.hw.protocol import DATAGRAM_BYTES
from cnnc.runtime.link import Transport

SLICE_CYCLES = 2000
"""How long a simulator should run between looks at the port."""

_IDLE_S = 0.002


class Server:
    """Serves ``board`` from a thread until it is closed. ``device`` is what a host should open."""

    device: str

    def __init__(self, board: Transport, endpoint: int) -> None:
        self._board, self._endpoint, self._over = board, endpoint, threading.Event()
        self._pool = ThreadPoolExecutor(1)
        self._serving = self._pool.submit(self._serve)

    def _receive(self) -> bytes:
        raise NotImplementedError

    def _send(self, data: bytes) -> None:
        raise NotImplementedError

    def _serve(self) -> None:
        wait = 0.0
        while not self._over.is_set():
            while select.select([self._endpoint], [], [], wait)[0]:
                self._board.write(self._receive())
                wait = 0
            if replies := self._board.read(0, 0):
                self._send(replies)
            wait = 0 if replies else _IDLE_S

    def wait(self) -> None:
        """Raises whatever stopped the board."""
        self._serving.result()

    def close(self) -> None:
        self._over.set()
        self._pool.shutdown()
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class TerminalServer(Server):
    def __init__(self, board: Transport) -> None:
        self._ours, self._theirs = os.openpty()
        tty.setraw(self._theirs)
        self.device = os.ttyname(self._theirs)
        super().__init__(board, self._ours)

    def _receive(self) -> bytes:
        return os.read(self._ours, 1 << 16)

    def _send(self, data: bytes) -> None:
        """Like a UART, it does not wait for a host that has stopped reading."""
        os.set_blocking(self._ours, False)
        while data and select.select([], [self._ours], [], 1)[1]:
            data = data[os.write(self._ours, data) :]

    def close(self) -> None:
        super().close()
        os.close(self._ours)
        os.close(self._theirs)


class UdpServer(Server):
    def __init__(self, board: Transport, port: int = 0) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 21)
        try:
            self._socket.bind(("127.0.0.1", port))
        except (OSError, OverflowError) as error:
            self._socket.close()
            raise BadInput(f"cannot serve on port {port}: {error}") from None
        self.device = "udp://{}:{}".format(*self._socket.getsockname())
        super().__init__(board, self._socket.fileno())

    def _receive(self) -> bytes:
        data, self._host = self._socket.recvfrom(1 << 16)
        return data

    def _send(self, data: bytes) -> None:
        for start in range(0, len(data), DATAGRAM_BYTES):
            self._socket.sendto(data[start : start + DATAGRAM_BYTES], self._host)

    def close(self) -> None:
        super().close()
        self._socket.close()
