"""Output is written whole or not at all."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cnnc.hw.errors import BadInput


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write, beside ``path``, that takes its place only if all goes well."""
    draft = path.with_name(f".{path.stem}.{os.getpid()}.part{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        elif draft.exists():
            draft.unlink()


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Puts ``files`` in ``folder``, which need not exist, and leaves its other files alone."""
    with ExitStack() as stack:
        if not folder.exists():
            folder = stack.enter_context(replacing(folder))
            folder.mkdir(parents=True)
        for name, content in files.items():
            stack.enter_context(replacing(folder / name)).write_bytes(content)
