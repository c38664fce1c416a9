"""``cnnc build`` and ``cnnc flash``."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from cnnc.compiler.model import Model
from cnnc.hw import flow, generic, loader
from cnnc.hw.errors import BadInput
from cnnc.hw.families import family_of
from cnnc.hw.identity import engine_id
from cnnc.runtime.files import write_folder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sources:
    """What stands in for a bitstream when the user's own tools make that."""

    verilog: Path
    engine_id: str


def build(model: Model, folder: Path) -> flow.Bitstream | Sources:
    board = model.board
    if board.part:
        built = flow.build(board, model.options.connection)
        name = board.name + family_of(board).suffix
        write_folder(folder, {name: built.bitstream.read_bytes()})
        return replace(built, bitstream=(folder / name).resolve())
    verilog = generic.verilog(board.engine)
    write_folder(folder, {verilog.name: verilog.read_bytes()})
    return Sources((folder / verilog.name).resolve(), engine_id(board.engine))


def flash(model: Model, folder: Path, *, permanent: bool, board: str | None) -> flow.Bitstream:
    """Builds first, so that what is loaded always matches this cnnc and the folder's options."""
    if not model.board.part:
        raise BadInput(f"{model.board.name} has no bitstream; run cnnc build, and use its Verilog")
    if not (board := board or model.board.loader):
        raise BadInput(f"pass --loader-board, with a name from {loader.LOADER} --list-boards")
    loader.find_loader()
    built = build(model, folder)
    assert isinstance(built, flow.Bitstream)
    if model.board.is_ice40 and not permanent:
        log.warning("iCE40 boards come wired to load from flash; if no LED lights, use --permanent")
    loader.load(built.bitstream, board, permanent=permanent)
    return built
