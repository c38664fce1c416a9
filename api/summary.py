"""A compile's report in words, for the console and the page alike."""

from typing import Any

_LONGEST_NAME = 24


def short(name: str) -> str:
    """Exporters make very long names, so a layer goes by its index and the end of its name."""
    return name if len(name) <= _LONGEST_NAME else f"...{name[3 - _LONGEST_NAME :]}"


def sentences(report: dict[str, Any]) -> list[str]:
    lines = [
        f"{report['device_macs']:,} of {report['macs']:,} MACs run on {report['board']}, "
        f"using {report['array_use']:.0%} of the array.",
        f"Predicted: {report['cycles']:,} cycles, {report['latency_ms']:.3f} ms at "
        f"{report['clock_mhz']} MHz, with the input on chip.",
    ]
    if report["paged"]:
        lines.append("It does not fit on chip, so each frame also pages over the link.")
    nodes = report["host_nodes"]
    causes = [node for node in nodes if node["reason"]]
    lines += [f"On the host: {node['op']} {node['name']!r}: {node['reason']}." for node in causes]
    if len(nodes) > len(causes):
        lines.append(f"On the host: {len(nodes) - len(causes)} more nodes that go with those.")
    if lossy := [(index, report["layers"][index]) for index in report["lossiest_layers"]]:
        named = (f"{i} {short(x['name'])!r} (to {x['snr_db']:.1f} dB)" for i, x in lossy)
        lines.append(f"The layers that lose most signal: {', '.join(named)}.")
    if not report["calibrated"]:
        lines.append("Not calibrated yet: the first real source will do that, or pass --calib.")
    return lines
