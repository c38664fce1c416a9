"""The compiled-model file: arrays and one JSON header in an .npz. See docs/formats.md."""

import io
import json
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cnnc.hw.errors import BadInput

from .graph import FixedLayer, Graph, Window
from .heads import Detection, Head
from .host import HostStep
from .lowering import HostNode, Interface
from .maps import Encoding, Map, Port, View
from .model import Model
from .options import Options
from .quantiser import Quantised

FORMAT_VERSION = 1
MODEL_FILE = "compiled.npz"

_RECORDS = (Encoding, FixedLayer, Graph, HostNode, Interface, Map, Model, Options, Port, Quantised)
_TYPES = {
    record.__name__: record for record in (*_RECORDS, View, Window, Detection, Head, HostStep)
}
"""The only types that a file can name. Their fields are part of the format."""


def dump(model: Model) -> bytes:
    arrays: dict[str, np.ndarray] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, bytes):
            return {"bytes": plain(np.frombuffer(value, np.uint8))}
        if isinstance(value, np.ndarray):
            arrays[str(len(arrays))] = value
            return {"array": str(len(arrays) - 1)}
        if is_dataclass(value):
            content = {field.name: plain(getattr(value, field.name)) for field in fields(value)}
            return {"type": type(value).__name__, "fields": content}
        if isinstance(value, dict):
            return {"items": plain(tuple(value.items()))}
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    header = json.dumps({"format": FORMAT_VERSION, "model": plain(model)})
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, header=np.frombuffer(header.encode(), np.uint8), **arrays)
    return file.getvalue()


def is_compiled(folder: Path) -> bool:
    """Whether cnnc wrote the folder's model file, even one that was damaged since."""
    if not (folder / MODEL_FILE).is_file():
        return False
    with (folder / MODEL_FILE).open("rb") as file:
        return b"header.npy" in file.read(64)  # the first name in the archive


def _whole(layer: FixedLayer) -> bool:
    by_channel = (layer.bias, layer.mantissa, layer.shift, layer.weights[0])
    return {len(values) for values in by_channel} == {layer.output.channels}


def load(folder: Path) -> Model:
    path = folder / MODEL_FILE
    if not path.is_file():
        raise BadInput(f"{folder} is not a compiled model; make one with: cnnc model.onnx -o DIR")

    def restore(value: Any) -> Any:
        match value:
            case {"bytes": array}:
                return restore(array).tobytes()
            case {"array": name}:
                return arrays[name]
            case {"type": name, "fields": content}:
                return _TYPES[name](**{key: restore(item) for key, item in content.items()})
            case {"items": items}:
                return dict(restore(items))
            case list():
                return tuple(map(restore, value))
        return value

    try:
        with np.load(path, allow_pickle=False) as arrays:
            # cnnc does not compress, though someone may have packed the file again.
            if sum(part.file_size for part in arrays.zip.infolist()) > 20 * path.stat().st_size:
                raise ValueError
            if arrays.zip.testzip():
                raise ValueError
            header = json.loads(arrays["header"].tobytes())
            if header["format"] > FORMAT_VERSION:
                raise BadInput(f"{folder} was written by a newer cnnc; upgrade, or compile again")
            model = restore(header["model"])
            if not isinstance(model, Model) or not all(map(_whole, model.quantised.graph.layers)):
                raise ValueError
            return model
    except BadInput:
        raise
    except Exception:  # damage shows up as nearly any error, in zipfile, NumPy, JSON or a record
        raise BadInput(f"{path} is damaged; compile the model again") from None
