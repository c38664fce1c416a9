"""cnnc works outside its checkout, in a new environment with an empty cache."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.install
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_main_commands_work(origin, tmp_path):
    """Both are of the last commit."""
    env = {"PATH": os.defpath, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    env = {k: v for k, v in os.environ.items() if not k.endswith(("PATH", "CACHE", "_DIR"))} | env

    def run(*words):
        return subprocess.check_output(list(map(str, words)), cwd=tmp_path, env=env)

    def cnnc(*words):
        return json.loads(run("env/bin/cnnc", *words, "--json"))

    run(sys.executable, "-m", "venv", "env")
    source = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run("env/bin/pip", "wheel", "--no-deps", source)
        (source,) = tmp_path.glob("*.whl")
    run("env/bin/pip", "install", source)
    shutil.copy(ROOT / "examples/street.mp4", tmp_path)

    board = ("--board", "icebreaker", "--input-shape", "1x1x120x160")
    assert cnnc("pedestrian", *board)["calibrated"]
    assert cnnc("run", "pedestrian.cnnc", "--source", "street.mp4")["person_frames"]
    assert cnnc("sim", "pedestrian.cnnc", "--frames", 1)["mismatches"] == 0
    assert Path(cnnc("build", "pedestrian.cnnc")["bitstream"]).stat().st_size > 100_000
