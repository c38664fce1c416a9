"""Ctrl-C, a full disk and a second command lose nothing, and no file is ever unpickled."""

import pickle
import resource
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from networks import inputs_for, lenet, residual
from test_cli import assert_refused, write_video

from cnnc.compiler import storage
from cnnc.hw.cache import cached
from cnnc.runtime.pictures import VideoFile
from cnnc.runtime.tensors import HostSide

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def interrupt_after(calls, monkeypatch, owner, name):
    real, left = getattr(owner, name), iter(range(calls))

    def interrupted(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(owner, name, interrupted)


@pytest.mark.parametrize("folder", ["out", "new"])
def test_ctrl_c_while_a_folder_is_written(folder, compiled, saved, cli, monkeypatch):
    compiled(residual())
    model, before = saved(lenet()), everything()
    interrupt_after(2, monkeypatch, Path, "write_bytes")
    assert cli(model, "-o", folder).status == 130
    assert everything() == before


@pytest.mark.parametrize(("live", "name"), [(False, "y.partial.npz"), (True, "y.npz")])
def test_ctrl_c_in_a_run_replaces_a_file_only_if_that_is_how_the_source_ends(
    live, name, compiled, cli, monkeypatch
):
    write_video("clip.avi")
    folder = compiled(residual(), calib="clip.avi", std=255).path
    words = ("run", folder, "--source", "clip.avi", "--output", "y.npz")
    cli(*words)
    (whole,) = np.load("y.npz").values()
    monkeypatch.setattr(VideoFile, "live", live)
    interrupt_after(5, monkeypatch, HostSide, "outputs")
    outcome = cli(*words)
    assert outcome.status == 130 and (live or name in outcome.stderr)
    np.testing.assert_array_equal(*np.load(name).values(), whole[:5])
    np.testing.assert_array_equal(*np.load("y.npz").values(), whole[:5] if live else whole)


@pytest.mark.parametrize(
    "words",
    [
        "model.onnx -o out",
        "run out --source clip.avi --output y.npz",
        "run out --source clip.avi --video y.mp4",
        "run out --source clip.avi --video y.avi",
    ],
)
def test_a_full_disk_leaves_earlier_output_whole(words, compiled, cli):
    write_video("clip.avi", 40)
    compiled(residual(), calib="clip.avi", std=255)
    assert cli(*words.split()).status == 0
    before = everything()
    done = subprocess.run(
        [sys.executable, "-B", "-m", "cnnc.cli.main", *words.split()],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000,) * 2),
    )
    assert done.returncode == 2 and "cannot write" in done.stderr and "Traceback" not in done.stderr
    assert everything() == before


def test_a_file_that_only_has_our_name_is_kept(saved, cli):
    np.savez(storage.MODEL_FILE, mine=[1])
    model, before = saved(lenet()), everything()
    assert_refused(cli(model, "-o", "."), "compiled.npz is not cnnc's")
    assert everything() == before


def test_commands_share_the_cache_and_redo_what_one_left_unfinished(tmp_path, monkeypatch):
    monkeypatch.setenv("CNNC_CACHE", str(tmp_path))
    begun, go_on, made = threading.Event(), threading.Event(), []

    def interrupted(folder):
        (folder / "half").touch()
        begun.set()
        go_on.wait()
        raise KeyboardInterrupt

    with ThreadPoolExecutor(3) as pool:
        first = pool.submit(cached, "thing", interrupted)
        begun.wait()
        others = [pool.submit(cached, "thing", made.append) for _ in range(2)]
        with pytest.raises(TimeoutError):
            others[0].result(0.2)
        go_on.set()
    assert isinstance(first.exception(), KeyboardInterrupt)
    assert [x.result() for x in others] == made * 2 and not (made[0] / "half").exists()


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_nothing_is_unpickled(compiled, cli):
    folder, objects = compiled(lenet()).path, np.array([Trap()] * 9)
    np.save("x.npy", inputs_for(lenet(), 9))
    np.save("objects.npy", objects)
    np.savez("objects.npz", objects)
    Path("pickle.npy").write_bytes(pickle.dumps(Trap()))
    for name in ("objects.npy", "objects.npz", "pickle.npy"):
        assert_refused(cli("run", folder, "--source", name), "not a NumPy file of numbers")
        assert_refused(cli("eval", folder, "--source", "x.npy", "--labels", name), "of numbers")
    assert_refused(cli("pickle.npy"), "not an ONNX model")
    with zipfile.ZipFile(folder / storage.MODEL_FILE, "w") as archive:
        archive.write("objects.npy", "header.npy")
    assert_refused(cli("sim", folder), "is damaged")
    assert not Path("sprung").exists()
