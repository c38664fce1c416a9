"""Streams of bytes to a board. They may lose or spoil any of them: the link mends that."""

import contextlib
import errno
import select
import socket
import time
from urllib.parse import urlsplit

import serial

from cnnc.hw.errors import BadInput
from cnnc.hw.protocol import DATAGRAM_BYTES, DEFAULT_IP, UART_BITS, UDP_PORT

from .packets import END

_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.025, 0.8
"""The first is longer than the 16 ms for which an FTDI adapter may hold a reply."""

_PATIENCE = 7, 80
"""Those waits add up to 2.4 s and to a minute."""

_REMEDIES = {
    errno.ENOENT: "there is no such port; --device takes ref, sim, a port such as /dev/ttyUSB1, "
    f"or udp://{DEFAULT_IP}",
    errno.EACCES: "permission denied; add yourself to the port's group, often dialout",
    errno.EAGAIN: "another program is using it; close that first",
}


def _wait(busy_seconds: float, silences: int) -> float:
    return busy_seconds * (not silences) + min(_FIRST_WAIT_S * 2**silences, _LONGEST_WAIT_S)


class SerialPort:
    """If the adapter is unplugged the port is silent, and it is opened again when it is back."""

    remedy = "check the cable and the port, and run cnnc flash: the bitstream fixes the baud rate"
    shared, patience = False, _PATIENCE

    def __init__(self, port: str, *, baud: int, clock_mhz: float) -> None:
        self.name, self._clock_hz = f"the board on {port}", clock_mhz * 1e6
        self._sent_by = 0.0
        try:
            self._port = serial.Serial(None, baud, exclusive=True)
            self._port.port = port
            self._open()
        except (serial.SerialException, ValueError) as error:
            remedy = _REMEDIES.get(
                getattr(error, "errno", None) or 0, f"{error}; is it the board's?"
            )
            raise BadInput(f"cannot open {port}: {remedy}") from None

    def _open(self) -> None:
        self._port.open()
        # FTDI adapters otherwise hold short replies for 16 ms. Other ports lack the setting.
        with contextlib.suppress(AttributeError, ValueError, NotImplementedError):
            self._port.set_low_latency_mode(True)

    def write(self, data: bytes) -> None:
        seconds = len(data) * UART_BITS / self._port.baudrate
        self._sent_by = max(self._sent_by, time.monotonic()) + seconds
        try:
            if not self._port.is_open:
                self._open()
            self._port.write(data)
        except OSError:
            self._port.close()

    def read(self, busy_cycles: int, silences: int) -> bytes:
        sending = max(self._sent_by - time.monotonic(), 0)
        wait = _wait(sending + busy_cycles / self._clock_hz, silences)
        try:
            if select.select([self._port], [], [], wait)[0]:
                return self._port.read(self._port.in_waiting or 1)
        except OSError:
            self._port.close()
            time.sleep(wait)
        return b""

    def close(self) -> None:
        self._port.close()


def datagrams(data: bytes) -> list[bytes]:
    """The board takes whole words. The first END keeps an earlier loss from spoiling these."""
    padded = END + data + END * (-(len(data) + 1) % 4)
    return [padded[at : at + DATAGRAM_BYTES] for at in range(0, len(padded), DATAGRAM_BYTES)]


class UdpPort:
    """A network that is down is silent like any other."""

    remedy = (
        "check that the cable is gigabit and that ping answers, give this host an address in the "
        "board's subnet, and run cnnc flash: the bitstream fixes the address"
    )
    shared, patience = True, _PATIENCE

    def __init__(self, url: str, *, clock_mhz: float) -> None:
        self._clock_hz = clock_mhz * 1e6
        try:
            parts = urlsplit(url)
            if parts.scheme != "udp" or not parts.hostname or parts.path.strip("/"):
                raise ValueError(f"a board's address is like udp://{DEFAULT_IP}:{UDP_PORT}")
            self._address = socket.gethostbyname(parts.hostname), parts.port or UDP_PORT
        except (OSError, ValueError) as error:
            raise BadInput(f"cannot use {url}: {error}") from None
        self.name = "the board at {}:{}".format(*self._address)
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 21)

    def write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            for datagram in datagrams(data):
                self._socket.sendto(datagram, self._address)

    def read(self, busy_cycles: int, silences: int) -> bytes:
        deadline = time.monotonic() + _wait(busy_cycles / self._clock_hz, silences)
        while select.select([self._socket], [], [], max(deadline - time.monotonic(), 0))[0]:
            data, sender = self._socket.recvfrom(1 << 16)
            if sender == self._address:
                return data
        return b""

    def close(self) -> None:
        self._socket.close()
