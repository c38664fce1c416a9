"""Simulation as a part of the user's own tests. See docs/testing.md."""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cnnc.compiled import CompiledModel, compile, load
from cnnc.compiler import storage
from cnnc.compiler.model import FEWEST_SAMPLES
from cnnc.hw.errors import BadInput
from cnnc.junit import failure
from cnnc.runtime.sources import open_source
from cnnc.sim.check import Verdict
from cnnc.simulation import simulate


def assert_bit_exact(
    model: str | Path | CompiledModel, samples: Any = None, **options: Any
) -> Verdict:
    """Fails unless the RTL equals the reference on all ``samples``, by default a few random ones.

    ``model`` is a compiled model, which is left as it is, or what ``compile`` takes, with its
    ``options``. ``samples`` is any source that ends.
    """
    __tracebackhide__ = True
    with TemporaryDirectory() as scratch:
        is_compiled = storage.is_compiled(Path(model))
        if is_compiled and options:
            raise BadInput(f"{Path(model)} is compiled, so it takes no {', '.join(options)}")
        copy = (load(model) if is_compiled else compile(str(model), scratch, **options)).model
        if samples is not None:
            source = open_source(samples, copy.interface)
            count = len(samples) if isinstance(samples, list) else source.length
            if count is not None and count < FEWEST_SAMPLES:
                # Too few to calibrate, but no answer is given, so the ranges from noise will do.
                copy = replace(copy, calibrated=True)
        Path(scratch, storage.MODEL_FILE).write_bytes(storage.dump(copy))
        verdict = simulate(scratch, samples, frames=None if samples is None else sys.maxsize)
    if not verdict.frames:
        raise BadInput("there are no samples to simulate")
    if verdict.mismatches:
        raise AssertionError(failure(verdict))
    return verdict
