"""``report.html``: a compile's report as one file that needs no network and runs no script."""

import base64
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from cnnc.compiler.graph import FloatLayer, Graph
from cnnc.compiler.model import Model
from cnnc.compiler.preview import previews, stand_in
from cnnc.runtime.samples import Sample
from cnnc.summary import sentences


def _picture(grey: np.ndarray) -> str:
    return "data:image/png;base64," + base64.b64encode(cv2.imencode(".png", grey)[1].data).decode()


def render(
    model: Model,
    report: dict[str, Any],
    stages: list[dict[str, Any]],
    graph: Graph[FloatLayer],
    sample: Sample | None,
) -> bytes:
    """``graph`` is the model in float, and ``sample`` a real input, if there is one."""
    shown = sample or Sample(stand_in(graph.input))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"picture": _picture, "n": "{:,}".format, "percent": "{:.1%}".format}
    page = environment.get_template("page.html").render(
        report=report,
        summary=sentences(report),
        stages=stages,
        memory=model.board.engine.memory_bytes,
        real_sample=sample is not None,
        previews=previews(graph, model, shown.map, shown.tensors),
    )
    return page.encode(errors="replace")
