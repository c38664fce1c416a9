"""Each example runs as a user would run it, and does its job."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", [name])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "needs", "least_percent"),
    [
        ("lenet_tanh", "sklearn torch", 88),
        ("signal_1d", "sklearn", 95),
        ("dictionary", "sklearn", 88),
        ("video", "", 50),
    ],
)
def test_an_example_scores_well(run, name, needs, least_percent):
    for package in needs.split():
        pytest.importorskip(package)
    assert float(re.search(r"([\d.]+)%", run(name))[1]) >= least_percent


def test_the_filter_bank_finds_the_cross_and_the_edges(run):
    cross_row, cross_column, *corner = map(int, re.findall(r"\d+", run("filter_bank")))
    assert (cross_row, cross_column) == (12, 29) and corner == pytest.approx([29.5, 39.5], abs=0.5)
