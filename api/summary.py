"""A compile's report in words, for the console and the page alike."""

from typing import Any

_LONGEST_NAME = 24


def printable(value: object) -> str:
    return "".join(c if c.isprintable() else "?" for c in str(value))


def short(name: str) -> str:
    """Exporters make very long names, so a layer goes by its index and the end of its name."""
    return name if len(name) <= _LONGEST_NAME else f"...{name[3 - _LONGEST_NAME :]}"


def layer_label(layers: list[dict[str, Any]], index: int) -> str:
    return f"layer {index} {short(layers[index]['name'])!r}"


def sentences(report: dict[str, Any]) -> list[str]:
    lines = [
        f"{report['device_macs']:,} of {report['macs']:,} MACs run on {report['board']}, "
        f"using {report['array_use']:.0%} of the array.",
        f"Predicted: {report['cycles']:,} cycles, {report['latency_ms']:.3f} ms at "
        f"{report['clock_mhz']} MHz, with the input on chip.",
        f"A whole frame puts {report['link_bytes']:,} bytes on the {report['link']} link, which "
        f"takes {report['link_ms']:,.3f} ms: {report['fps']:,.1f} frames/s in all.",
    ]
    if not report["layers"]:
        lines = [f"Nothing runs on {report['board']}: the host runs the whole model."]
    if report["paged"]:
        lines.append("It does not stay on chip, so that includes paging through the host.")
    nodes = report["host_nodes"]
    causes = [node for node in nodes if node["reason"]]
    for node in causes:
        costs = {"MACs": node["macs"], "bytes a frame on the link": node["link_bytes"]}
        cost = "".join(f" It takes {count:,} {unit}." for unit, count in costs.items() if count)
        lines.append(f"On the host: {node['op']} {node['name']!r}: {node['reason']}.{cost}")
    if len(nodes) > len(causes):
        lines.append(f"On the host: {len(nodes) - len(causes)} more nodes that go with those.")
    layers = report["layers"]
    if lossy := report["lossiest_layers"]:
        named = (f"{layer_label(layers, i)} (to {layers[i]['snr_db']:.1f} dB)" for i in lossy)
        lines.append(f"Most signal is lost in {', '.join(named)}.")
    if not report["calibrated"]:
        lines.append("Not calibrated yet: the first real source will do that, or pass --calib.")
    return lines
