"""A simulation's outcome as JUnit XML, which CI services display."""

import time
from collections.abc import Callable
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

from cnnc.runtime.files import replacing
from cnnc.sim.check import Verdict
from cnnc.summary import printable


def failure(verdict: Verdict) -> str:
    return f"the RTL differs from the reference at {verdict.first_mismatch}"


def recorded(simulate: Callable[[], Verdict], name: str, path: Path) -> Verdict:
    """Writes one test case whatever happens, so that an earlier pass is never left standing."""
    root, started = Element("testsuites"), time.monotonic()
    suite = SubElement(root, "testsuite", name="cnnc sim", tests="1", failures="0", errors="0")
    case = SubElement(suite, "testcase", classname="cnnc.sim", name=printable(name))
    try:
        verdict = simulate()
        if verdict.mismatches:
            suite.set("failures", "1")
            SubElement(case, "failure", message=printable(failure(verdict)))
        SubElement(case, "system-out").text = f"cycles of each frame: {verdict.cycles}"
        return verdict
    except BaseException as error:
        suite.set("errors", "1")
        SubElement(case, "error", message=printable(error), type=type(error).__name__)
        raise
    finally:
        suite.attrib["time"] = case.attrib["time"] = f"{time.monotonic() - started:.3f}"
        with replacing(path) as draft:
            path.parent.mkdir(parents=True, exist_ok=True)
            ElementTree(root).write(draft, "utf-8", xml_declaration=True)
