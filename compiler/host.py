"""Work that onnxruntime does on the host, between layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnxruntime

from .maps import Encoding, Map, Port
from .onnx_file import start_session


@dataclass(frozen=True, eq=False)
class HostStep:
    """``model`` is ONNX, from ``inputs`` to ``result``, or empty if they only differ in order.

    ``encodings`` come with quantisation.
    """

    inputs: tuple[Port, ...]
    result: Port
    model: bytes
    encodings: tuple[Encoding, ...] = ()
    """Of each input, and last of the result."""

    @property
    def sources(self) -> tuple[Map, ...]:
        return tuple(port.view.map for port in self.inputs)

    @property
    def output(self) -> Map:
        return self.result.view.map

    @property
    def unpacks(self) -> bool:
        """Whether it takes an input out of a shared frame. Only their maps bear their names."""
        return self.output.name == self.result.name

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        return start_session(self.model)

    def run(self, sources: Sequence[np.ndarray]) -> np.ndarray:
        """On float maps, with samples along their first axis."""

        def one(*maps: np.ndarray) -> np.ndarray:
            feeds = {
                port.name: port.tensor(map) for port, map in zip(self.inputs, maps, strict=True)
            }
            (tensor,) = self._session.run(None, feeds) if self.model else feeds.values()
            return self.result.values(tensor)

        return np.array(list(map(one, *sources)))

    def run_stored(self, sources: Sequence[np.ndarray]) -> np.ndarray:
        *before, after = self.encodings
        values = [encoding.decode(map) for encoding, map in zip(before, sources, strict=True)]
        return after.store(self.run(values))
