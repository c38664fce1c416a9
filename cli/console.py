"""Reports and progress for people. Names from a model are printed as text, never as markup."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cnnc.summary import printable, sentences, short

_LOG_INTERVAL_S = 10


def _text(value: object) -> Text:
    return Text(printable(value))


@contextmanager
def progress() -> Iterator[None]:
    """Shows cnnc's log on stderr: as a status line on a terminal, else a line now and then."""
    console, started = Console(stderr=True, soft_wrap=True), time.monotonic()
    status = console.status("")

    class Handler(logging.Handler):
        due = _LOG_INTERVAL_S / 5

        def emit(self, record: logging.LogRecord) -> None:
            elapsed = time.monotonic() - started
            if record.levelno > logging.INFO:
                console.print(_text(f"note: {record.getMessage()}"))
            elif console.is_terminal:
                status.update(_text(record.getMessage()))
            elif elapsed > self.due:
                self.due = elapsed + _LOG_INTERVAL_S
                console.print(_text(f"[{elapsed:4.0f} s] {record.getMessage()}"))

    logger, handler = logging.getLogger("cnnc"), Handler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with status:
            yield
    finally:
        logger.removeHandler(handler)


def show(command: str, report: dict[str, Any]) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 160
    if command == "compile":
        _show_compile(console, report)
    elif command == "explore":
        _show_explore(console, report)
    elif command == "doctor":
        rows = [row | {"ok": "yes" if row["ok"] else "NO"} for row in report["checks"]]
        console.print(_table(rows))
    elif command in ("boards", "ops"):
        console.print(_table(report[command]))
    else:
        for key, value in report.items():
            if key not in ("error", "person", "findings") and value is not None:
                console.print(_text(f"{key:<15} {_format(value)}"), soft_wrap=True)


def _format(value: Any) -> str:
    if isinstance(value, list):
        return "  ".join(map(_format, value))
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


def _table(rows: list[dict[str, Any]], *, numbers_from: int = 99) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, heading in enumerate(rows[0]):
        number = index >= numbers_from
        table.add_column(heading, justify="right" if number else "left", no_wrap=number)
    for row in rows:
        table.add_row(*(_text(_format(value)) for value in row.values()))
    return table


def _show_compile(console: Console, report: dict[str, Any]) -> None:
    rows = [
        {
            "#": index,
            "layer": short(layer["name"]),
            "operators": " ".join(layer["operators"]),
            "shape": "x".join(map(str, layer["shape"])),
            "MACs": layer["macs"],
            "cycles": layer["cycles"],
            "array": f"{layer['array_use']:.0%}",
            "SNR dB": "-" if layer["snr_db"] is None else f"{layer['snr_db']:.1f}",
        }
        for index, layer in enumerate(report["layers"])
    ]
    console.print(_table(rows, numbers_from=3))
    page = Path(report["folder"], "report.html")
    for line in (*sentences(report), f"Wrote {report['folder']}; open {page} for more"):
        console.print(_text(line), soft_wrap=True)


def _show_explore(console: Console, report: dict[str, Any]) -> None:
    boards = [board | {"paged": "no" if board["paged"] else "yes"} for board in report["boards"]]
    whole = {"link": "link", "paged": "on chip", "limit": "limit", "latency_ms": "compute ms"}
    whole |= {"link_ms": "link ms", "fps": "frames/s"}
    skipping = {"skip_fps": "frames/s with skipping", "fewer_cycles": "x fewer cycles"}
    skipping |= {"fewer_bytes": "x fewer bytes"}
    for headings, numbers_from in ((whole, 4), (skipping, 1)):
        if any(headings.keys() <= board.keys() for board in boards):
            rows = [
                {"board": board["board"]} | {headings[x]: board.get(x) or "-" for x in headings}
                for board in boards
            ]
            console.print(_table(rows, numbers_from=numbers_from))
    for line in ("Predicted by the cycle model, not measured.", *report["advice"].splitlines()):
        console.print(_text(line), soft_wrap=True)
