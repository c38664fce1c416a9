"""Rules that hold for the tree as a whole."""

import ast
import re
import shlex
from importlib.util import resolve_name
from pathlib import Path

import numpy as np
import pytest

import cnnc
from cnnc.cli.arguments import parse
from cnnc.compiler.operators import table

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "hw": set(),
    "compiler": {"hw"},
    "runtime": {"compiler", "hw"},
    "sim": {"compiler", "hw", "runtime"},
    "train": {"compiler", "hw", "runtime"},
}
LAYOUTS = {"boards", "config", "errors", "identity", "isa", "protocol"}


def imports_of(path):
    package = ".".join(("cnnc", *path.relative_to(ROOT).parent.parts))
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_go_one_way(folder):
    names = {name for path in (ROOT / folder).rglob("*.py") for name in imports_of(path)}
    ours = [name.split(".")[1:] or ["api"] for name in names if name.split(".")[0] == "cnnc"]
    assert {parts[0] for parts in ours} - {folder} == MAY_IMPORT[folder]
    if folder not in ("hw", "sim"):
        assert {parts[1] for parts in ours if parts[0] == "hw"} <= LAYOUTS


def test_the_manuals_commands_parse_and_its_links_lead_somewhere():
    pages = [ROOT / "README.md", ROOT / "examples/README.md", *ROOT.glob("docs/*.md")]
    commands = 0
    for page in pages:
        text = page.read_text("utf-8")
        for block in re.findall(
            r"^```\n(.*?)^```", re.sub(r"(?s)```\w.*?```", "", text), re.S | re.M
        ):
            for line in re.findall(r"^cnnc ([^[\n]*)$", block, re.M):
                commands += bool(parse(shlex.split(line, comments=True)))
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
            assert anchor in (re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles)
    assert commands > 20


def test_the_manual_has_the_table_that_the_compiler_uses():
    """To update it: python -c "from cnnc.compiler.operators import table; print(table())" """
    assert table() in (ROOT / "docs/operators.md").read_text("utf-8").split("\n\n")


def test_a_folder_of_format_1_gives_the_outputs_that_it_did():
    folder = ROOT / "tests/stored/format1"
    with np.load(folder / "expected.npz") as expected:
        (got,) = cnnc.Session(folder).run(None, {"x": expected["x"]})
        np.testing.assert_allclose(got, expected["y"], rtol=1e-5)
