"""Puts a bitstream on a board, through openFPGALoader."""

import logging
import shutil
import subprocess
from pathlib import Path

from .errors import BadInput, CheckFailed

LOADER = "openFPGALoader"
INSTALL = f"install {LOADER}, as with: sudo apt install openfpgaloader"

log = logging.getLogger(__name__)


def find_loader() -> str:
    if not (path := shutil.which(LOADER)):
        raise BadInput(f"{LOADER} is not on the PATH; {INSTALL}")
    return path


def load(bitstream: Path, board: str, *, permanent: bool) -> None:
    """``board`` is the loader's name for it. SRAM forgets at power-off, and flash does not."""
    log.info("writing %s to %s", bitstream.name, "flash" if permanent else "SRAM")
    place = ["--write-flash", "--verify"] if permanent else ["--write-sram"]
    command = [find_loader(), f"--board={board}", *place, str(bitstream.resolve())]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        said = (done.stdout + done.stderr).strip()[-600:]
        raise CheckFailed(
            f"{LOADER} failed; check the USB cable, and that its udev rules let you use the "
            f"board. It said:\n{said}"
        )
