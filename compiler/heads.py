"""The description of a detector's head, from a --decode file or the model's metadata."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cnnc.hw.errors import BadInput

ROLES = ("score", "dx", "dy", "log_w", "log_h")


@dataclass(frozen=True, kw_only=True)
class Head:
    """One output of a detector. With ``anchors`` it is a YOLO head. See docs/detection.md."""

    output: str = ""
    stride: float = 0
    anchors: tuple[tuple[float, float], ...] = ()
    class_index: int = 0
    channels: tuple[str, ...] = ROLES
    offsets: tuple[float, ...] = ()
    gated: bool = False


@dataclass(frozen=True, kw_only=True)
class Detection:
    heads: tuple[Head, ...]
    score: float = 0.5
    nms_iou: float = 0.45


def read_detection(path: Path) -> Detection:
    try:
        return parse_detection(tomllib.loads(path.read_text("utf-8-sig")), str(path))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"{path} is not TOML in UTF-8: {error}") from None


def parse_detection(settings: Mapping[str, Any], origin: str) -> Detection:
    def convert(table: Any, kinds: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(table, Mapping):
            raise BadInput(f"{origin}: {table!r} is not a table of settings")
        values = {}
        for key, value in table.items():
            if key not in kinds:
                raise BadInput(f"{origin}: there is no setting {key!r}; use {', '.join(kinds)}")
            try:
                values[key] = kinds[key](value)
            except BadInput:
                raise
            except (TypeError, ValueError):
                raise BadInput(f"{origin}: {key} cannot be {value!r}") from None
        return values

    head_kinds = {
        "output": str,
        "stride": lambda value: _within(value, 1, 4096),
        "anchors": lambda pairs: tuple((_within(w, 0, 1e6), _within(h, 0, 1e6)) for w, h in pairs),
        "class_index": lambda value: int(_within(value, 0, 1e6)),
        "channels": lambda names: tuple(map(str, names)),
        "offsets": lambda values: tuple(_within(value, -1e6, 1e6) for value in values),
        "gated": lambda value: bool(_within(value, 0, 1)),
    }
    kinds = {
        "heads": lambda tables: tuple(Head(**convert(table, head_kinds)) for table in tables),
        "score": lambda value: _within(value, 0, 1),
        "nms_iou": lambda value: _within(value, 0, 1),
    }
    values = convert(settings, kinds)
    if not values.get("heads"):
        raise BadInput(f"{origin} describes no output; add a [[heads]] table for each")
    for head in values["heads"]:
        if missing := [role for role in ROLES if role not in head.channels]:
            raise BadInput(f"{origin}: channels lacks {', '.join(missing)}")
        if len(head.offsets) not in (0, len(head.channels)):
            raise BadInput(f"{origin}: offsets needs one number for each of channels")
    return Detection(**values)


def _within(value: Any, low: float, high: float) -> float:
    if not low <= value <= high:
        raise ValueError
    return float(value)
