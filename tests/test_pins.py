"""The design at its UART pins, with the host's rate right and 2% off."""

import pytest
from cocotb_tools.check_results import get_results
from networks import signal
from pin_bench import BAUD, CLOCK_PS, CONFIG

from cnnc.hw.core import UartCore
from cnnc.sim import verilator


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pins")
    verilator.write_verilog(UartCore(CONFIG, cycles_a_bit=1e12 / CLOCK_PS / BAUD), folder)
    verilator.build(folder, ["rx", "tx"])
    return folder


# The bus model rounds a bit down to whole nanoseconds: 85, 83 and 81 here, for 83.3.
@pytest.mark.parametrize("rate", [0.98, 1, 1.02])
def test_a_model_is_bit_exact_through_the_pins(built, compiled, rate, tmp_path):
    env = {"MODEL": str(compiled(signal()).path), "RATE": str(rate)}
    log, results = tmp_path / "log", tmp_path / "results.xml"
    with log.open("wb") as output:
        verilator.start(built, "pin_bench", output=output, results=results, seed=1, env=env).wait()
    assert get_results(results) == (1, 0), log.read_text()
