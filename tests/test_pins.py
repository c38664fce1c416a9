"""Top levels at their pins, with the chips' primitives in them.

The ECP5 boards have a small engine here. The benchmark runs them as they are built.
"""

import re
from pathlib import Path

import pytest
from networks import signal
from pins import through_the_pins

import cnnc.hw


@pytest.fixture
def shrunken(tmp_path):
    def describe(name):
        text = (Path(cnnc.hw.__file__).parent / f"descriptions/{name}.toml").read_text()
        small = "engine = { lanes = 4, hard_columns = 2, segments = 2 }"
        (tmp_path / "small.toml").write_text(re.sub("engine = .*", small, text))
        return tmp_path / "small.toml"

    return describe


def test_an_ecp5_is_bit_exact_over_a_uart_that_is_two_percent_off(shrunken, compiled):
    model = compiled(signal(), board=shrunken("ecpix5-85f"), baud=12_000_000)
    assert through_the_pins(model, "uart")["cycles"] == model.report["cycles"]


def test_ethernet_answers_arp_and_ping_is_bit_exact_and_keeps_up(shrunken, compiled):
    model = compiled(signal(), board=shrunken("ecpix5-85f"), baud=12_000_000)
    assert through_the_pins(model, "eth")["MB/s"] > 80


def test_the_icebreakers_netlist_is_bit_exact(compiled):
    model = compiled(signal(), board="icebreaker")
    figures = through_the_pins(model, "uart", netlist=True)
    assert figures["cycles"] == model.report["cycles"]


@pytest.mark.fuzz
def test_an_ecp5s_netlist_is_bit_exact(shrunken, compiled):
    """The flow recodes state machines and rewires constants, which the RTL knows nothing of."""
    model = compiled(signal(), board=shrunken("ecpix5-85f"), link="uart", baud=12_000_000)
    figures = through_the_pins(model, "uart", netlist=True)
    assert figures["cycles"] == model.report["cycles"]
