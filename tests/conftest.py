import json
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass

import onnx
import pytest
from hypothesis import HealthCheck, settings
from networks import inputs_for

import cnnc
from cnnc.cli.main import main
from cnnc.compiler.schedule import schedule
from cnnc.hw.boards import BOARDS, DEFAULT_BOARD
from cnnc.hw.config import EngineConfig
from cnnc.runtime.driver import Driver
from cnnc.runtime.link import StreamLink
from cnnc.sim.board import SimulatedBoard, simulator

SMALL = EngineConfig(lanes=4, hard_columns=2, segments=5)
ENGINES = {
    "small": SMALL,
    "compact": BOARDS["icebreaker"].engine,
    "ecpix5": BOARDS[DEFAULT_BOARD].engine,
}

_PATIENT = {"deadline": None, "suppress_health_check": list(HealthCheck), "print_blob": True}
settings.register_profile("quick", max_examples=60, derandomize=True, **_PATIENT)
settings.register_profile("long", max_examples=2000, derandomize=False, **_PATIENT)
settings.load_profile("quick")


def with_memory(config, memory):
    """The same engine, of which the scheduler may use only so many bytes."""

    class Cramped(EngineConfig):
        memory_bytes = memory

        def __repr__(self):  # the engine's id comes from this
            return repr(config)

    return Cramped(**asdict(config))


@pytest.fixture(params=ENGINES)
def engine(request):
    return ENGINES[request.param]


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def saved(tmp_path):
    def save(model):
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


@pytest.fixture
def compiled(saved, tmp_path):
    def compile(model, **options):
        options = {"calib": None if "std" in options else inputs_for(model, 32)} | options
        return cnnc.compile(saved(model), tmp_path / "out", **options)

    return compile


@pytest.fixture
def rtl():
    """Gives a driver for a graph on an engine's RTL, with stalls."""
    with ExitStack() as boards:

        def connect(graph, config, *, built=None, through=lambda board: board, attempts=1):
            board = SimulatedBoard(built or simulator(config), stalls=True)
            link = StreamLink(through(boards.enter_context(closing(board))), config)
            return Driver(schedule(config, graph), link, attempts=attempts)

        yield connect


@dataclass
class Outcome:
    status: int
    report: dict
    stderr: str


@pytest.fixture
def cli(capsys):
    """Runs a command with --json, whose stdout must be one JSON object."""

    def run(*words):
        capsys.readouterr()
        status = main([*map(str, words), "--json"])
        captured = capsys.readouterr()
        return Outcome(status, json.loads(captured.out), captured.err)

    return run
