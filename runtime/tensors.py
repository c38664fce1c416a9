"""Between the model's own tensors and the device's maps, with the host's part of the graph."""

from collections.abc import Mapping

import numpy as np

from cnnc.compiler.maps import Map
from cnnc.compiler.model import Model
from cnnc.compiler.onnx_file import start_session
from cnnc.hw.errors import BadInput


def input_tensors(model: Model, stored: np.ndarray) -> dict[str, np.ndarray]:
    """The inputs that a frame holds."""
    values, tensors = model.quantised.encodings[model.quantised.graph.input].decode(stored), {}
    for port in model.interface.inputs[: model.interface.framed or 1]:
        own, values = np.split(values.ravel(), [port.view.map.elements])
        tensors[port.name] = port.tensor(own)
    return tensors


def join_samples(tensors: list[np.ndarray]) -> np.ndarray:
    """Samples along the first axis: the batch axis if the tensor has one, else a new one."""
    return np.concatenate(tensors) if tensors[0].shape[:1] == (1,) else np.stack(tensors)


class HostSide:
    """Turns what comes back from the device into the model's outputs."""

    def __init__(self, model: Model) -> None:
        self.interface, self.encodings = model.interface, model.quantised.encodings
        self.model = model
        self._tail = start_session(self.interface.tail) if self.interface.tail else None
        self._fed = [value.name for value in self._tail.get_inputs()] if self._tail else []

    def saturated(self, maps: Mapping[Map, np.ndarray]) -> int:
        """How many values are at an end of their range, other than at zero."""
        count = np.intp(0)
        for map, data in maps.items():
            count += np.count_nonzero(data == np.iinfo(data.dtype).max)
            count += np.count_nonzero(data == 0) if self.encodings[map].zero[0] else 0
        return int(count)

    def outputs(
        self,
        maps: Mapping[Map, np.ndarray],
        stored: np.ndarray,
        inputs: dict[str, np.ndarray] | None,
    ) -> dict[str, np.ndarray]:
        """``stored`` is the frame that gave ``maps``, and ``inputs`` its originals, if any."""
        values = {map: self.encodings[map].decode(data) for map, data in maps.items()}
        results = {port.name: port.tensor(values[port.view.map]) for port in self.interface.results}
        wanted = self._fed if self._tail else self.interface.outputs
        if not results.keys() >= set(wanted):
            results |= inputs or input_tensors(self.model, stored)
        results = {name: results[name] for name in wanted}
        if self._tail is None:
            return results
        names = list(dict.fromkeys(self.interface.outputs))
        try:
            return dict(zip(names, self._tail.run(names, results), strict=True))
        except Exception as error:  # onnxruntime's errors share no other base
            raise BadInput(f"onnxruntime cannot run the model on this sample: {error}") from None
