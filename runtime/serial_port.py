"""A board on a serial port."""

import contextlib
import errno
from collections.abc import Iterator

import serial

from cnnc.hw.errors import BadInput, CheckFailed
from cnnc.hw.protocol import MAX_PACKET_BYTES

BITS_A_BYTE = 10
_SILENCE_S = 1.0
_REMEDIES = {
    errno.ENOENT: "there is no such port; --device takes ref, sim or a port such as /dev/ttyUSB1",
    errno.EACCES: "permission denied; add yourself to the port's group, often dialout",
    errno.EAGAIN: "another program is using it",
}


class SerialPort:
    def __init__(self, port: str, *, baud: int, clock_mhz: float) -> None:
        self.name, self._clock_hz = f"the board on {port}", clock_mhz * 1e6
        # The adapter may still hold several packets when the host starts to wait.
        self._patience = _SILENCE_S + 8 * MAX_PACKET_BYTES * BITS_A_BYTE / baud
        try:
            self._port = serial.Serial(
                port, baud, timeout=self._patience, write_timeout=self._patience, exclusive=True
            )
        except (serial.SerialException, ValueError) as error:
            remedy = _REMEDIES.get(getattr(error, "errno", None) or 0, error)
            raise BadInput(f"cannot open {port}: {remedy}") from None
        # FTDI adapters otherwise hold short replies for 16 ms. Other ports lack the setting.
        with contextlib.suppress(AttributeError, ValueError, NotImplementedError):
            self._port.set_low_latency_mode(True)

    def write(self, data: bytes) -> None:
        with self._connected():
            self._port.write(data)

    def read(self, busy_cycles: int) -> bytes:
        with self._connected():
            for _ in range(1 + int(2 * busy_cycles / self._clock_hz / self._patience)):
                if data := self._port.read(self._port.in_waiting or 1):
                    return data
        return b""

    def close(self) -> None:
        self._port.close()

    @contextlib.contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CheckFailed(f"lost {self.name}: {error}") from None
