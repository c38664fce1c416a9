"""The schedule of a frame: the stages that the host puts the board through."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cnnc.hw.config import EngineConfig
from cnnc.hw.errors import BadInput

from .bands import copy_kernel
from .graph import FixedLayer, Graph
from .jobs import DoesNotFit
from .layout import Layout
from .narrowing import narrowed
from .network import Network
from .options import Options
from .placement import shapes
from .runs import Planner
from .skipping import SkipPlan, plan_masks
from .spans import ETHERNET, Prices
from .stage import Page, Room, Stage, weight_bytes

_DEAREST_HOLDING = 1.05
"""A frame that is all new may take so much longer for being held."""

_ROUND_TRIP_S, _UART_ROUND_TRIP_S = 6.5e-5, 2e-3
"""Guesses. Ethernet's 0.1 ms is less what the board buffers meanwhile, and a USB adapter holds a
reply for 1 to 16 ms."""

_FIRST_SQUEEZE = 64


class Traffic(NamedTuple):
    """Bytes to and from the board, without the packets' own."""

    sent: int
    read: int


@dataclass(frozen=True)
class Schedule:
    planner: Planner
    layout: Layout
    stages: Sequence[Stage]

    @property
    def config(self) -> EngineConfig:
        return self.planner.network.config

    @property
    def graph(self) -> Graph[FixedLayer]:
        return self.planner.network.graph

    @property
    def pages(self) -> list[Page]:
        """Of weights. A single one is loaded just once."""
        return list(dict.fromkeys(stage.weights for stage in self.stages))

    @cached_property
    def paged(self) -> bool:
        """Whether weights or inner maps cross the link in each frame."""
        read = {part.region.map for stage in self.stages for part in stage.reads}
        used = {part.region.map for stage in self.stages for part in stage.writes}
        used |= {map for step in self.graph.steps for map in step.sources}
        return len({(x.weights, x.tables) for x in self.stages}) > 1 or bool(read & used)

    @cached_property
    def cycles(self) -> int:
        return sum(stage.routine.cycles for stage in self.stages)

    @cached_property
    def traffic(self) -> Traffic:
        """Of one whole frame, once the model is loaded."""
        sent = read = 0
        for index, stage in enumerate(self.stages):
            sent += sum(x.size for x in stage.pages if x not in self.stages[index - 1].pages)
            sent += sum(part.link_bytes for part in stage.writes)
            read += sum(part.link_bytes for part in stage.reads)
        return Traffic(sent, read)

    @property
    def price(self) -> float:
        """The time of a whole frame with its link, in cycles."""
        return self.cycles + np.dot(self.planner.prices, (*self.traffic, len(self.stages)))

    def layer_cycles(self) -> Counter[str]:
        """By the name of the layer's output."""
        cycles: Counter[str] = Counter()
        shapes = self.planner.network.shapes
        for job in (job for stage in self.stages for job in stage.jobs):
            if job.layer:
                cycles[shapes[job.layer.output].region.map.name] += job.cycles()
        return cycles

    def listing(self) -> list[dict[str, Any]]:
        """For each stage, its memory map and its instructions."""
        return [stage.listing() for stage in self.stages]

    @cached_property
    def skipping(self) -> SkipPlan | None:
        """The plan for video, if the frame can stay on chip beside the whole model.

        With room for masks too it spares the engine work, and without it still spares the link.
        """
        network = self.planner.network
        sliced = list(self.graph.layers) != network.layers
        if self.paged or self.graph.steps or sliced or not self.stages:
            return None
        held = network.shapes[self.graph.input].size + 2 * self.config.lanes
        room = replace(_on_chip(network), held=held)
        runs, frame = self.layout.runs, self.graph.input
        unbanded = len(self.stages) == 1 and all(run.bands == 1 for run in runs)
        whole = all(frame in x.whole for x in runs if frame in network.layers[x.first].sources)
        if unbanded and whole and (masked := plan_masks(network, runs, room)):
            return masked
        plan = _fit(self.planner, room, spills=False)
        if plan and len(plan.stages) == 1 and plan.price <= _DEAREST_HOLDING * self.price:
            return SkipPlan(plan.stages[0])
        return None


def link_prices(options: Options) -> Prices:
    trip = _UART_ROUND_TRIP_S if options.link == "uart" else _ROUND_TRIP_S
    seconds = options.link_seconds(1, 0, 0), options.link_seconds(0, 1, 1), trip
    return Prices(*(time * options.target.clock_mhz * 1e6 for time in seconds))


def schedule(config: EngineConfig, graph: Graph[FixedLayer], prices: Prices = ETHERNET) -> Schedule:
    """Keeps weights and inner maps on chip if it can, and otherwise pages what costs least."""
    network = Network(config, graph, shapes(config, graph.layers))
    planner, on_chip = Planner(network, prices), _on_chip(network)
    if plan := _fit(planner, on_chip, spills=False):
        narrow = narrowed(network)
        other = narrow and _fit(Planner(narrow, prices), _on_chip(narrow), spills=False)
        return other if other and other.price < plan.price else plan
    paging = Room.paging(config, network.jobs)
    plans = [_fit(planner, replace(paging, resident=x), spills=True) for x in (on_chip.resident, 0)]
    if not any(plans):
        raise BadInput("its maps are too large for the engine; pass a smaller --input-shape")
    return min(filter(None, plans), key=lambda plan: plan.price)


def _on_chip(network: Network) -> Room:
    """For all of the weights. Finding equal ones is not worth it if they are far too many."""
    config, weights = network.config, sum(job.kernel.size for job in network.jobs)
    if weights < 4 * config.memory_bytes:
        weights = weight_bytes(network.jobs)
    return Room(config, 0, weights + copy_kernel(config).size).with_program(network.jobs)


def _fit(planner: Planner, room: Room, *, spills: bool) -> Schedule | None:
    """Plans with less and less room wherever the maps turn out not to fit."""
    network = planner.network
    if room.for_maps(0) <= 0:
        return None
    squeezed = np.zeros(len(network.layers), int)
    for attempt in range(network.config.memory_bytes.bit_length()):
        if (runs := planner.plan(room, squeezed, spills=spills)) is None:
            break
        layout = Layout(network, runs, room)
        # Bands lengthen the program, and a job that is split by groups has a little more weights.
        real = room if spills else room.with_program(layout.jobs)
        extra = max(weight_bytes(layout.jobs) - room.resident, 0) if room.resident else 0
        real = replace(real, resident=room.resident + extra)
        limits = (real.for_maps(run.weights + extra) for run in runs)
        excess = [end - limit for end, limit in zip(layout.ends, limits, strict=True)]
        if max(excess, default=0) <= 0:
            try:
                return Schedule(planner, layout, layout.link(real))
            except DoesNotFit:  # a very tall window, in a band below the first
                break
        for run, more in zip(runs, excess, strict=True):
            if more > 0:
                step = _FIRST_SQUEEZE << attempt
                squeezed[run.first : run.end] += step + min(more, step << attempt)
    return None
