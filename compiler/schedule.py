"""The schedule of a frame: one stage if the model fits, else stages that page through the host."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from cnnc.hw.config import EngineConfig
from cnnc.hw.errors import BadInput

from .graph import FixedLayer, Graph
from .host import HostStep
from .jobs import DoesNotFit
from .maps import Map
from .placement import ceil_div
from .skipping import SkipPlan, plan_skipping
from .stage import Stage, plan_stage


@dataclass(frozen=True)
class Region:
    """The part of the model's ``map``, from that row and channel on, that a stage's map holds."""

    map: Map
    row: int = 0
    channel: int = 0

    def index(self, part: Map) -> tuple[slice, slice, slice]:
        rows = slice(self.row, self.row + part.height)
        return rows, slice(None), slice(self.channel, self.channel + part.channels)


@dataclass(frozen=True, eq=False)
class Page:
    """A stage, and what its maps are parts of. Those not in ``regions`` are whole."""

    stage: Stage
    regions: dict[Map, Region]

    def region(self, part: Map) -> Region:
        return self.regions.get(part, Region(part))


class Traffic(NamedTuple):
    """Bytes to and from the board, without the packets' own."""

    sent: int
    read: int


@dataclass(frozen=True)
class Schedule:
    config: EngineConfig
    input: Map
    pages: tuple[Page, ...]
    steps: dict[Map, HostStep]
    """What the host runs to get each map that a page reads and no page makes."""

    @property
    def paged(self) -> bool:
        return len(self.pages) > 1

    @property
    def cycles(self) -> int:
        return sum(page.stage.routine.cycles for page in self.pages)

    @property
    def traffic(self) -> Traffic:
        """Of one whole frame, once the model is loaded."""
        sent = read = 0
        for stage in (page.stage for page in self.pages):
            sent += sum(stage.placements[map].size for map in stage.inputs)
            sent += self.paged * (len(stage.image.weights) + len(stage.image.program))
            read += sum(stage.placements[map].size for map in stage.graph.outputs)
        return Traffic(sent, read)

    def layer_cycles(self) -> Counter[str]:
        """By the name of the layer's output."""
        cycles: Counter[str] = Counter()
        for page in self.pages:
            for layer, jobs in zip(page.stage.graph.layers, page.stage.jobs, strict=True):
                cycles[layer.output.name] += sum(job.cycles() for job in jobs)
        return cycles

    def listing(self) -> list[dict[str, Any]]:
        """For each stage, its memory map and its instructions."""
        return [page.stage.listing() for page in self.pages]

    @cached_property
    def skipping(self) -> SkipPlan | None:
        """The plan for video. A paged model leaves no room to keep anything between frames."""
        return None if self.paged or self.steps else plan_skipping(self.pages[0].stage)


def schedule(config: EngineConfig, graph: Graph[FixedLayer]) -> Schedule:
    steps = {step.output: step for step in graph.steps}
    for_host = {*graph.outputs, *(map for step in graph.steps for map in step.sources)}
    # A stage ends where the host has work to do.
    order = graph.in_order()
    after_host = {b for a, b in pairwise(order) if isinstance(a, HostStep)}
    breaks = [index for index, layer in enumerate(graph.layers) if layer in after_host]

    def stage(first: int, end: int) -> Stage:
        later = {*for_host, *(map for layer in graph.layers[end:] for map in layer.sources)}
        layers = graph.layers[first:end]
        outputs = tuple(layer.output for layer in layers if layer.output in later)
        return plan_stage(config, Graph(graph.input, layers, outputs))

    pages: list[Page] = []
    first = 0
    while first < len(graph.layers):
        # Bisect for the most layers that fit, trying all of them first.
        end = next((index for index in breaks if index > first), len(graph.layers))
        fits, best, too_many = first, None, end + 1
        while fits + 1 < too_many:
            try:
                fits, best = end, stage(first, end)
            except DoesNotFit:
                too_many = end
            end = (fits + too_many) // 2
        pages += [Page(best, {})] if best else _split(config, graph.layers[first])
        first = max(fits, first + 1)
    return Schedule(config, graph.input, tuple(pages), steps)


def _split(config: EngineConfig, layer: FixedLayer) -> list[Page]:
    """Pages for bands of rows and slices of channels of a layer that is too large alone."""
    rows, channels = layer.output.height, layer.output.channels
    # A slice is whole words of a dense layer, and whole groups or a part of one in any other.
    per_group = channels // layer.groups
    sizes = list(range(config.lanes, channels, config.lanes))
    if layer.groups > 1 and not layer.depthwise:
        sizes = [n for n in range(1, channels) if n % per_group == 0 or per_group % n == 0]
    while True:
        try:
            return list(_parts(config, layer, rows, channels))
        except DoesNotFit as limit:
            heavy = layer.weights[:, :channels].size > config.segment_bytes * 3 // 4
            smaller = [size for size in sizes if size < channels]
            if smaller and (heavy or rows == 1):
                channels = min(smaller, key=lambda size: abs(2 * size - channels))
            elif rows > 1:
                rows = ceil_div(rows, 2)
            else:
                raise BadInput(
                    f"one row of layer {layer.name!r} is too large for the engine: {limit}; "
                    "use a smaller input or a narrower layer"
                ) from None


def _parts(config: EngineConfig, layer: FixedLayer, rows: int, channels: int) -> Iterator[Page]:
    whole = layer.output
    for channel in range(0, whole.channels, channels):
        for row in range(0, whole.height, rows):
            size = (
                min(rows, whole.height - row),
                whole.width,
                min(channels, whole.channels - channel),
            )
            part, regions = _part(layer, Map(whole.name, *size), Region(whole, row, channel))
            graph = Graph(part.sources[0], (part,), (part.output,))
            yield Page(plan_stage(config, graph), regions)


def _part(layer: FixedLayer, output: Map, region: Region) -> tuple[FixedLayer, dict[Map, Region]]:
    """The layer that makes just ``output``, from just what that reaches."""
    window, pool, source = layer.window, layer.pool, layer.sources[0]
    first_sum = region.row * pool.strides[0] - pool.pads[0]
    sums_end = pool.reach(0, region.row + output.height)
    top = first_sum * window.strides[0] - window.pads[0]
    spread = layer.spread[0]
    first_row = min(max(ceil_div(top, spread), 0), source.height - 1)
    height = max(min(ceil_div(window.reach(0, sums_end), spread), source.height) - first_row, 1)

    per_group, inputs = layer.output.channels // layer.groups, layer.weights.shape[-1]
    first_input, groups = region.channel // per_group * inputs, ceil_div(output.channels, per_group)
    sources = tuple(
        Map(map.name, height, map.width, map.channels if layer.joins else groups * inputs)
        for map in layer.sources
    )
    wholes = (Region(map, first_row, first_input) for map in layer.sources)
    regions = dict(zip(sources, wholes, strict=True))
    chosen = slice(region.channel, region.channel + output.channels)
    part = replace(
        layer,
        sources=sources,
        output=output,
        groups=groups,
        # A padded pool follows an identity, so its padding can move to the window.
        window=replace(window, pads=(first_row * spread - top, window.pads[1])),
        pool=replace(pool, pads=(0, pool.pads[1])),
        sum_size=(sums_end - first_sum, layer.sum_size[1]),
        pad=layer.pad[first_input:][: groups * inputs],
        weights=layer.weights[:, chosen],
        bias=layer.bias[chosen],
        mantissa=layer.mantissa[chosen],
        shift=layer.shift[chosen],
    )
    return part, regions | {output: region}
