"""Turns what a source gives into input maps, for calibration and for the device."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cnnc.compiler.maps import Map
from cnnc.compiler.model import FloatModel, Model
from cnnc.compiler.options import Options
from cnnc.hw.errors import BadInput

from .sources import Source


@dataclass(frozen=True)
class Sample:
    """``map`` is the device's input, made from either a ``picture`` or ``tensors``, by input."""

    map: np.ndarray
    picture: np.ndarray | None = None
    tensors: dict[str, np.ndarray] | None = None
    saturated: int = 0
    """How many of the tensors' values were out of range."""

    @property
    def tensor(self) -> np.ndarray | None:
        """The first input's."""
        return next(iter(self.tensors.values())) if self.tensors else None


def samples(source: Source, model: Model) -> Iterator[Sample]:
    _require_scaling(source, model.options)
    frame = model.quantised.graph.input

    def from_tensors(tensors: dict[str, np.ndarray]) -> Sample:
        values = model.interface.frame(tensors)
        stored, saturated = model.quantised.encodings[frame].store_counting(values)
        return Sample(stored, tensors=tensors, saturated=saturated)

    if source.pictures:
        return (Sample(pixel_map(x, frame, model.options), x) for x in source)
    return map(from_tensors, source)


def _require_scaling(source: Source, options: Options) -> None:
    """A model fed the wrong range gives nonsense with no sign of it, so nothing is assumed."""
    if source.pictures and not options.std:
        raise BadInput(
            f"{source.name} gives pixels, and the model does not say how they are scaled; compile "
            "with --std 255 if it takes 0..1, --std 1 for 0..255, or --mean 127.5 --std 127.5 "
            "for -1..1"
        )


def pixel_map(picture: np.ndarray, map: Map, options: Options) -> np.ndarray:
    from .stretching import fit  # OpenCV is slow to import

    return fit(picture, map, bgr=options.bgr)


def calibrate(model: FloatModel, source: Source) -> Model:
    _require_scaling(source, model.options)
    chosen, pixels = source.spread(model.samples_wanted), model.pixel_encoding
    if source.pictures and pixels:
        port = model.interface.input
        maps = (pixels.decode(pixel_map(x, port.view.map, model.options)) for x in chosen)
        chosen = ({port.name: port.tensor(map)} for map in maps)
    return model.calibrated(list(chosen), source.name)
