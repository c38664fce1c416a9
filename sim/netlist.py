"""Turns the netlist that place-and-route is given into Verilog that can be simulated."""

import json
import re
from pathlib import Path
from typing import Any

from amaranth.back import rtlil
from amaranth.hdl import Instance, Signal

from cnnc.hw.tools import run_yosys

from .cell_models import MODELS


def netlist_verilog(folder: Path) -> None:
    """From ``top.json`` to ``top.v``, with our models for the cells that Yosys has none of."""
    netlist = json.loads((folder / "top.json").read_bytes())
    modules: dict[str, str] = {}
    for cell in netlist["modules"]["top"]["cells"].values():
        if cell["type"] == "TRELLIS_IO":
            _as_plain_buffer(cell)
        elif cell["type"] in MODELS:
            kind = repr((cell["type"], cell["parameters"], cell["port_directions"]))
            if kind not in modules:
                name = modules[kind] = f"model{len(modules)}"
                (folder / f"{name}.il").write_text(_model(cell, name), "utf-8")
            cell["type"], cell["parameters"] = modules[kind], {}
    (folder / "top.json").write_text(json.dumps(netlist), "utf-8")
    reads = "".join(f"read_rtlil {name}.il; " for name in modules.values())
    script = "proc -norom; memory_collect; read_json top.json; splitnets top"
    run_yosys(f"{reads}delete t:$meminit_v2; {script}; write_verilog -noattr top.v", folder)


def _model(cell: dict[str, Any], name: str) -> str:
    # Yosys writes a number as its bits.
    settings = (
        ("p", key, int(value, 2) if re.fullmatch("[01]+", value) else value)
        for key, value in cell["parameters"].items()
    )
    pins = [(way[0], pin, Signal(name=pin)) for pin, way in cell["port_directions"].items()]
    model = MODELS[cell["type"]](Instance(cell["type"], *settings, *pins))
    return rtlil.convert(model, name=name, ports=[signal for *_, signal in pins], emit_src=False)


def _as_plain_buffer(cell: dict[str, Any]) -> None:
    is_input = cell["parameters"]["DIR"] == "INPUT"
    cell["connections"]["I" if is_input else "O"] = cell["connections"].pop("B")
    cell.update(type="IB" if is_input else "OBZ", parameters={}, port_directions={})
