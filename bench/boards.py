"""What differs from board to board: bitstreams, pins, latencies and frame rates."""

import sys
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from corpus import CLASSIFIERS, labelled_set

import cnnc
from cnnc.hw.boards import BOARDS
from cnnc.running import run_source

Rows = Iterator[dict[str, Any]]
ROOT = Path(__file__).parents[1]
MLPERF = list(CLASSIFIERS)[:3]


def _classifier(corpus: Path, scratch: Path, name: str, board: str) -> cnnc.CompiledModel:
    path, calib = corpus / "models" / f"{name}.onnx", labelled_set(corpus, name)[0][:32]
    return cnnc.compile(path, scratch / name, calib=calib, board=board)


def bitstreams(corpus: Path, scratch: Path) -> Rows:
    for board in BOARDS:
        model, started = _classifier(corpus, scratch, "mnist8_cntk", board), time.perf_counter()
        built = vars(model.build()) | {"bitstream": board}
        yield built | {"minutes": (time.perf_counter() - started) / 60}


def pins(corpus: Path, scratch: Path) -> Rows:
    """Each board's own top level, on every link that it has."""
    sys.path.append(str(ROOT / "tests"))
    from pins import through_the_pins

    for name, board in BOARDS.items():
        assert board.uart is not None
        # A quicker UART is both the harder case and the shorter simulation.
        options: dict[str, Any] = {"board": name, "baud": board.uart.max_baud}
        model = cnnc.compile(corpus / "models/mnist8_cntk.onnx", scratch / "model", **options)
        for link, netlist in product(board.links, (False, True)[: 1 + board.is_ice40]):
            figures = through_the_pins(model, link, netlist)
            yield {"board": name, "link": link, "netlist": netlist, **figures}


def latencies(corpus: Path, scratch: Path) -> Rows:
    for board in BOARDS:
        for name in MLPERF:
            model = _classifier(corpus, scratch, name, board)
            verdict, report = cnnc.simulate(model, frames=1), model.report
            yield {
                "board": board,
                "model": name,
                "cycles": verdict.cycles[0],
                "ms": verdict.cycles[0] / report["clock_mhz"] / 1e3,
                "mismatches": verdict.mismatches,
                **{key: report[key] for key in ("array_use", "paged", "fps")},
            }


def detector_boards(corpus: Path, scratch: Path) -> Rows:
    """400 frames are counted on ``ref``, and the first few again in the RTL."""
    clip = corpus / "video/vtest.avi"
    for board in BOARDS:
        shape = "1x1x120x160" if board == "icebreaker" else None
        model = cnnc.compile("pedestrian", scratch / "model", board=board, input_shape=shape)
        row = {"board": board, "mismatches": cnnc.simulate(model, clip, frames=3).mismatches}
        for key, skip in (("fps", True), ("fps, no skipping", False)):
            row[key] = run_source(cnnc.Session(model), clip, frames=400, skip=skip)["board_fps"]
        yield row


def roofline(corpus: Path, scratch: Path) -> Rows:
    """Draws docs/roofline.png."""
    import numpy as np
    from matplotlib.figure import Figure

    figure = Figure((7.5, 4.6), layout="constrained")
    axes = figure.subplots(subplot_kw={"xscale": "log", "yscale": "log"})
    labels = dict(zip(MLPERF, ("ResNet-8", "VWW", "KWS"), strict=True))
    for index, (name, board) in enumerate(BOARDS.items()):
        for model_name, marker in zip(MLPERF, "os^", strict=True):
            model = _classifier(corpus, scratch, model_name, name)
            report = model.report
            x, y = report["macs"] / report["link_bytes"], report["macs"] * report["fps"] / 1e9
            axes.plot(x, y, marker, color=f"C{index}")
            if not index:
                axes.plot([], [], f"k{marker}", label=labels[model_name])
            yield {"board": name, "model": model_name, "MACs a byte": x, "GMAC/s": y}
        rate, reuse = 1 / model.model.options.link_seconds(1, 0, 0), np.geomspace(10, 1e6, 200)
        roof = np.minimum(reuse * rate, board.engine.peak_macs * board.clock_mhz * 1e6) / 1e9
        axes.plot(reuse, roof, "--" if board.ethernet else "-", color=f"C{index}", label=name)
    axes.set(xlabel="MACs for each byte on the link", ylabel="GMAC/s, link included (predicted)")
    axes.legend(loc="lower right", ncols=2)
    axes.grid(alpha=0.3)
    figure.savefig(ROOT / "docs/roofline.png", dpi=100, metadata={"Software": None})
