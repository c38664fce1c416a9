"""Runs the pin bench, for the tests and for the benchmark."""

import json
from pathlib import Path

from cocotb_tools.check_results import get_results

from cnnc.sim import verilator
from cnnc.sim.pins import pin_simulator


def through_the_pins(compiled, link, netlist=False):
    options, folder = compiled.model.options, compiled.path
    built = pin_simulator(options.target, options.connection, netlist=netlist)
    log, results, figures = (folder / name for name in ("log", "results.xml", "figures.json"))
    env = {"MODEL": str(folder), "LINK": link, "FIGURES": str(figures)}
    with log.open("wb") as output:
        verilator.start(built, "pin_bench", output=output, results=results, seed=1, env=env).wait()
    assert results.exists() and get_results(results) == (1, 0), log.read_text()[-6000:]
    return json.loads(Path(figures).read_text())
