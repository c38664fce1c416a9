"""Between the model's own tensors and the device's maps, with the host's part of the graph."""

from collections.abc import Mapping

import numpy as np

from cnnc.compiler.maps import Map
from cnnc.compiler.model import Model
from cnnc.compiler.onnx_file import start_session


def input_tensor(model: Model, stored: np.ndarray) -> np.ndarray:
    port = model.interface.input
    return port.tensor(model.quantised.encodings[port.view.map].decode(stored))


def join_samples(tensors: list[np.ndarray]) -> np.ndarray:
    """Samples along the first axis: the batch axis if the tensor has one, else a new one."""
    return np.concatenate(tensors) if tensors[0].shape[:1] == (1,) else np.stack(tensors)


class HostSide:
    """Turns what comes back from the device into the model's outputs."""

    def __init__(self, model: Model) -> None:
        self.interface, self.encodings = model.interface, model.quantised.encodings
        self.model = model
        self._tail = start_session(self.interface.tail) if self.interface.tail else None
        fed = [value.name for value in self._tail.get_inputs()] if self._tail else []
        self._tail_reads_input = self.interface.input.name in fed

    def saturated(self, maps: Mapping[Map, np.ndarray]) -> int:
        """How many values are at an end of their range, other than at zero."""
        count = np.intp(0)
        for map, data in maps.items():
            count += np.count_nonzero(data == np.iinfo(data.dtype).max)
            count += np.count_nonzero(data == 0) if self.encodings[map].zero[0] else 0
        return int(count)

    def outputs(
        self, maps: Mapping[Map, np.ndarray], stored: np.ndarray, tensor: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        """``stored`` is the frame that gave ``maps``, and ``tensor`` its original, if any."""
        values = {map: self.encodings[map].decode(data) for map, data in maps.items()}
        results = {port.name: port.tensor(values[port.view.map]) for port in self.interface.results}
        if self._tail is None:
            return {name: results[name] for name in self.interface.outputs}
        if self._tail_reads_input:
            results[self.interface.input.name] = (
                input_tensor(self.model, stored) if tensor is None else tensor
            )
        return dict(zip(self.interface.outputs, self._tail.run(None, results), strict=True))
