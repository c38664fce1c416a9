"""Runs cocotb benches, for the tests and for the benchmark."""

import json

from cocotb_tools.check_results import get_results

from cnnc.sim import verilator
from cnnc.sim.pins import pin_simulator


def run_bench(built, bench, folder, **env):
    """The bench finds the compiled model in ``folder``, and must pass."""
    log, results, env = folder / "log", folder / "results.xml", env | {"MODEL": str(folder)}
    with log.open("wb") as output:
        verilator.start(built, bench, output=output, results=results, seed=1, env=env).wait()
    assert results.exists() and get_results(results) == (1, 0), log.read_text()[-6000:]


def through_the_pins(compiled, link, netlist=False):
    options, figures = compiled.model.options, compiled.path / "figures.json"
    built = pin_simulator(options.target, options.connection, netlist=netlist)
    run_bench(built, "pin_bench", compiled.path, LINK=link, FIGURES=str(figures))
    return json.loads(figures.read_text())
