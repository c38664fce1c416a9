"""Each command calls the API and gives its report. One with an ``error`` is a failed check."""

import logging
from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import cnnc

Report = dict[str, Any]

_MODEL = ("calib", "mean", "std", "bgr", "input_shape")
_BOARD = ("board", "link", "baud")


def _options(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def compile(arguments: Namespace) -> Report:
    names = (*_MODEL, *_BOARD, "decode", "lanes", "segments", "ip", "rgmii_delays")
    compiled = cnnc.compile(arguments.model, arguments.output, **_options(arguments, *names))
    return compiled.report | {"folder": str(compiled.path)}


def sim(arguments: Namespace) -> Report:
    from cnnc.junit import failure, recorded

    folder, junit = arguments.folder, arguments.junit
    simulate = partial(cnnc.simulate, folder, **_options(arguments, "source", "frames", "waves"))
    verdict = recorded(simulate, folder, Path(junit)) if junit else simulate()
    return asdict(verdict) | ({"error": failure(verdict)} if verdict.mismatches else {})


def _built(record: Any) -> Report:
    return {k: str(v) if isinstance(v, Path) else v for k, v in asdict(record).items()}


def build(arguments: Namespace) -> Report:
    return _built(cnnc.load(arguments.folder).build())


def flash(arguments: Namespace) -> Report:
    options = _options(arguments, "permanent", "loader_board")
    return _built(cnnc.load(arguments.folder).flash(**options))


def doctor(arguments: Namespace) -> Report:
    return cnnc.doctor(**_options(arguments, "folder", "device", "board"))


def serve(arguments: Namespace) -> Report:
    with cnnc.serve(**_options(arguments, "folder", "device", "link", "port")) as server:
        logging.getLogger("cnnc").warning("serving; use --device %s", server.device)
        with suppress(KeyboardInterrupt):
            server.wait()
    return {"device": server.device}


def run(arguments: Namespace) -> Report:
    from cnnc.running import run_source

    names = ("frames", "threshold", "scales", "score", "output", "held", "boxes", "video", "show")
    with cnnc.Session(arguments.folder, arguments.device) as session:
        options = _options(arguments, *names)
        return run_source(session, arguments.source, skip=not arguments.no_skip, **options)


def eval(arguments: Namespace) -> Report:
    options = _options(arguments, "source", "labels", "frames", "threshold", "scales")
    return cnnc.evaluate(arguments.folder, skip=not arguments.no_skip, **options)


def explore(arguments: Namespace) -> Report:
    return cnnc.explore(**_options(arguments, "model", "fps", "source", "frames", *_MODEL))


def train(arguments: Namespace) -> Report:
    from cnnc import training

    names = ("data", "output", "fps", "input_shape", "steps", "from_scratch", "check")
    return training.train(**_options(arguments, *names, *_BOARD))


def boards(arguments: Namespace) -> Report:
    from cnnc.hw.boards import BOARDS

    return {"boards": [board.summary() for board in BOARDS.values()]}


def ops(arguments: Namespace) -> Report:
    from cnnc.compiler.operators import OPERATORS

    return {"ops": [{"op": op, "limits": OPERATORS[op].limits} for op in sorted(OPERATORS)]}
