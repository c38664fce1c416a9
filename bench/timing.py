"""Times a command as a user would run it."""

import json
import resource
import subprocess
import sys
import time
from typing import Any


def timed(*words: object) -> tuple[dict[str, Any], dict[str, float]]:
    """Its report, and how long it took."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, used = time.perf_counter(), cpu()
    command = [sys.executable, "-m", "cnnc.cli.main", *map(str, words), "--json"]
    printed = subprocess.run(command, check=True, capture_output=True).stdout
    report = {} if "--help" in words else json.loads(printed)
    return report, {"seconds": time.perf_counter() - started, "cpu seconds": cpu() - used}
