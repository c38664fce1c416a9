"""Each command calls the API and gives its report. One with an ``error`` is a failed check."""

from argparse import Namespace
from dataclasses import asdict
from typing import Any

import cnnc

Report = dict[str, Any]


def _options(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def compile(arguments: Namespace) -> Report:
    names: tuple[str, ...] = (
        "board",
        "link",
        "baud",
        "calib",
        "mean",
        "std",
        "bgr",
        "input_shape",
        "decode",
    )
    names += ("lanes", "segments", "ip", "rgmii_delays")
    compiled = cnnc.compile(arguments.model, arguments.output, **_options(arguments, *names))
    return compiled.report | {"folder": str(compiled.path)}


def sim(arguments: Namespace) -> Report:
    verdict = cnnc.simulate(arguments.folder, **_options(arguments, "source", "frames", "waves"))
    failure = {"error": f"the RTL differs from the reference at {verdict.first_mismatch}"}
    return asdict(verdict) | (failure if verdict.mismatches else {})


def build(arguments: Namespace) -> Report:
    built = cnnc.load(arguments.folder).build()
    return asdict(built) | {"bitstream": str(built.bitstream)}


def run(arguments: Namespace) -> Report:
    from cnnc.running import run_source

    names = ("frames", "threshold", "scales", "score", "output", "held", "boxes", "video", "show")
    with cnnc.Session(arguments.folder, arguments.device) as session:
        options = _options(arguments, *names)
        return run_source(session, arguments.source, skip=not arguments.no_skip, **options)


def eval(arguments: Namespace) -> Report:
    options = _options(arguments, "source", "labels", "frames", "threshold", "scales")
    return cnnc.evaluate(arguments.folder, skip=not arguments.no_skip, **options)


def boards(arguments: Namespace) -> Report:
    from cnnc.hw.boards import BOARDS

    return {"boards": [board.summary() for board in BOARDS.values()]}


def ops(arguments: Namespace) -> Report:
    from cnnc.compiler.operators import OPERATORS

    return {"ops": [{"op": op, "limits": OPERATORS[op].limits} for op in sorted(OPERATORS)]}
