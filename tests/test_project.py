"""Rules that hold for the tree as a whole."""

import ast
from pathlib import Path

import numpy as np
import pytest

import cnnc
from cnnc.compiler.operators import table

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "hw": set(),
    "compiler": {"hw"},
    "runtime": {"compiler", "hw"},
    "sim": {"compiler", "hw", "runtime"},
}
LAYOUTS = {
    f"cnnc.hw.{name}" for name in ("boards", "config", "errors", "identity", "isa", "protocol")
}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_go_one_way(folder):
    imported = {
        node.module
        for path in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and not node.level and node.module.startswith("cnnc")
    }
    assert {name.removeprefix("cnnc.").split(".")[0] for name in imported} == MAY_IMPORT[folder]
    if folder != "sim":
        assert {name for name in imported if name.startswith("cnnc.hw")} <= LAYOUTS


def test_the_manual_has_the_table_that_the_compiler_uses():
    """To update it: python -c "from cnnc.compiler.operators import table; print(table())" """
    assert table() in (ROOT / "docs/operators.md").read_text("utf-8").split("\n\n")


def test_a_folder_of_format_1_gives_the_outputs_that_it_did():
    folder = ROOT / "tests/stored/format1"
    with np.load(folder / "expected.npz") as expected:
        (got,) = cnnc.Session(folder).run(None, {"x": expected["x"]})
        np.testing.assert_allclose(got, expected["y"], rtol=1e-5)
