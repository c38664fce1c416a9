"""The entry point: runs a command, and turns its result or its failure into output and a status."""

import json
import sys
from collections.abc import Sequence

from cnnc.hw.errors import BadInput, CheckFailed

from .arguments import parse

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    as_json = "--json" in words
    status = 0
    try:
        arguments = parse(words)
        from . import commands, console  # after --help, which needs neither

        with console.progress():
            result = getattr(commands, arguments.command)(arguments)
        if not as_json:
            console.show(arguments.command, result)
        status = int("error" in result)
    except BadInput as error:
        result, status = {"error": str(error)}, 2
    except (CheckFailed, OSError) as error:
        result, status = {"error": str(error)}, 1
    except KeyboardInterrupt:
        result, status = {"error": "interrupted"}, INTERRUPTED
    if status:
        print(f"error: {result['error']}", file=sys.stderr)
    if as_json:
        print(json.dumps(result))
    return status


if __name__ == "__main__":
    sys.exit(main())
