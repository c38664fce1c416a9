"""What a compile tells its user: the figures, and the schedule in readable form."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from cnnc.hw.identity import engine_id

from .model import Model

_LOSSIEST = 3


def report(model: Model) -> dict[str, Any]:
    board, interface, schedule = model.board, model.interface, model.schedule
    peak = board.engine.peak_macs
    cycles = schedule.layer_cycles()
    layers = [
        {
            "name": layer.name,
            "operators": list(layer.kinds),
            "shape": [layer.output.channels, *layer.output.size],
            "macs": layer.macs,
            "cycles": cycles[layer.output.name],
            "array_use": layer.macs / (cycles[layer.output.name] * peak),
            "snr_db": snr if model.calibrated else None,
        }
        for layer, snr in zip(model.quantised.graph.layers, model.quantised.snr_db, strict=True)
    ]
    device_macs = sum(layer.macs for layer in model.quantised.graph.layers)
    return {
        "model": model.name,
        "board": board.name,
        "link": model.options.link,
        "baud": model.options.baud,
        "engine_id": engine_id(board.engine),
        "input_shape": list(interface.input.view.index.shape),
        "mean": list(model.options.mean),
        "std": list(model.options.std),
        "calibrated": model.calibrated,
        "macs": interface.macs,
        "device_macs": device_macs,
        "peak_macs": peak,
        "cycles": schedule.cycles,
        "array_use": device_macs / max(schedule.cycles * peak, 1),
        "clock_mhz": board.clock_mhz,
        "latency_ms": schedule.cycles / board.clock_mhz / 1e3,
        "paged": schedule.paged,
        "host_ops": [node.op for node in interface.host_nodes],
        "host_nodes": [asdict(node) for node in interface.host_nodes],
        "layers": layers,
        "lossiest_layers": _lossiest(model) if model.calibrated else [],
    }


def _lossiest(model: Model) -> list[int]:
    """The indices of the layers whose share of error most exceeds that of what they read."""
    graph = model.quantised.graph
    pairs = zip(graph.layers, model.quantised.snr_db, strict=True)
    errors = {layer.output: 10 ** (-snr / 10) for layer, snr in pairs}
    for step in graph.steps:
        errors[step.output] = max(errors.get(source, 0) for source in step.sources)
    added = Counter[int]()
    for index, layer in enumerate(graph.layers):
        before = max(errors.get(source, 0) for source in layer.sources)
        added[index] = round(1e9 * (errors[layer.output] - before))
    return [index for index, _ in (+added).most_common(_LOSSIEST)]
