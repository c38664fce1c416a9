"""cnnc puts a trained CNN on a low-cost FPGA board. See docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cnnc import testing
    from cnnc.compiled import CompiledModel, compile, load
    from cnnc.diagnosis import doctor
    from cnnc.evaluation import evaluate
    from cnnc.exploring import explore
    from cnnc.hw.errors import BadInput, CheckFailed
    from cnnc.serving import serve
    from cnnc.session import Result, Session
    from cnnc.simulation import simulate

__all__ = [
    "BadInput",
    "CheckFailed",
    "CompiledModel",
    "Result",
    "Session",
    "compile",
    "doctor",
    "evaluate",
    "explore",
    "load",
    "serve",
    "simulate",
    "testing",
]

_HOMES = {
    "BadInput": "hw.errors",
    "CheckFailed": "hw.errors",
    "Result": "session",
    "Session": "session",
    "doctor": "diagnosis",
    "evaluate": "evaluation",
    "explore": "exploring",
    "serve": "serving",
    "simulate": "simulation",
}


def __getattr__(name: str) -> Any:
    """Names load on first use, so that ``cnnc --help`` imports neither NumPy nor ONNX."""
    if name not in __all__:
        raise AttributeError(f"module 'cnnc' has no attribute {name!r}")
    if name == "testing":
        return import_module("cnnc.testing")
    return getattr(import_module(f"cnnc.{_HOMES.get(name, 'compiled')}"), name)
