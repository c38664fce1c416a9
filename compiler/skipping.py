"""A stage for video: it keeps maps from frame to frame, and recomputes what changes reach."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from cnnc.hw.config import BATCH_SIZES, MASK_WORDS

from .jobs import DoesNotFit, Job
from .layout import Layout
from .maps import Map
from .masks import Mask
from .network import Network
from .placement import Placement, ceil_div
from .reach import Reach, evaluate
from .runs import Run
from .stage import Room, Routine, Stage, weight_bytes


@dataclass(frozen=True, eq=False)
class Masking:
    """The routine that computes only what the marked tiles reach."""

    resident: frozenset[Map]
    tiles: Placement
    """Where the host marks the tiles that it wrote. The engine clears them."""
    computed: dict[Map, Mask | None]
    _masks: list[Mask]
    """The tiles, then each mask after its sources."""
    _routine: Routine
    """Its cycles leave out the masked jobs."""
    _masked: list[tuple[Job, Mask]]

    def update(self, tiles: np.ndarray) -> tuple[Routine, dict[Map, np.ndarray]]:
        """The routine for these changed tiles, and the positions it computes in masked maps."""
        known = evaluate(self._masks, {self._masks[0]: tiles})
        lanes = self.tiles.lanes
        walks = {mask: _walk(known[mask], lanes) for mask in {mask for _, mask in self._masked}}
        cycles = self._routine.cycles + sum(job.cycles(*walks[mask]) for job, mask in self._masked)
        positions = {map: known[mask] for map, mask in self.computed.items() if mask}
        return Routine(self._routine.entry, self._routine.count, cycles), positions


@dataclass(frozen=True, eq=False)
class SkipPlan:
    """``stage`` runs a whole frame, which stays on chip. After it, ``masking`` may do less."""

    stage: Stage
    masking: Masking | None = None


def _walk(wanted: np.ndarray, lanes: int) -> tuple[int, int, int, int]:
    """The batches of a mask, the walker's cycles for all and for the first, and the positions."""
    (height, width), size = wanted.shape, BATCH_SIZES.start
    chosen = wanted.ravel().nonzero()[0]
    spans, places = _spans(height, width, lanes).take(chosen, axis=1)
    # A span takes a cycle for each position up to its last wanted one, and at least one.
    extra = np.zeros(height * ceil_div(width, lanes), int)
    extra[spans] = places
    first = whole = len(extra) + int(extra.sum())
    if len(chosen) >= size:
        span = int(spans[size - 1])
        first = span + int(extra[:span].sum() + places[size - 1])
    return (len(chosen) - int(wanted[-1, -1])) // size + 1, whole, first, len(chosen)


@cache
def _spans(height: int, width: int, lanes: int) -> np.ndarray:
    """The span of each position, and its place in that."""
    rows, columns = np.indices((height, width)).reshape(2, -1)
    return np.array([rows * ceil_div(width, lanes) + columns // lanes, columns % lanes])


def _typical_change(size: tuple[int, int]) -> np.ndarray:
    """A few walkers' worth of tiles, by which choices of resident maps are compared."""
    tiles = np.zeros(size, bool)
    for row, column in ((0.25, 0.2), (0.45, 0.7), (0.7, 0.45)):
        top, left = int(row * size[0]), int(column * size[1])
        tiles[top : top + size[0] // 7 + 1, left : left + size[1] // 16 + 1] = True
    return tiles


class _Planner:
    def __init__(self, network: Network, runs: Sequence[Run], room: Room, mask_words: int) -> None:
        self.network, self._runs, self._room, self._mask_words = network, runs, room, mask_words
        self.graph, self.config, self.shapes = network.graph, network.config, network.shapes
        self.reach = Reach(self.graph, self.shapes)
        self._known = {self.reach.tiles: _typical_change(self.reach.tiles.size)}
        self._dense_cycles = {
            tiler.layer.output: sum(job.cycles() for job in tiler.whole) for tiler in network.tilers
        }
        # A mask covers one walk of the whole map, which is not how these are computed.
        self._unmaskable = {
            layer.output
            for layer, tiler in zip(network.layers, network.tilers, strict=True)
            if layer.spread != (1, 1)
            or 0 in layer.window.strides
            or any(job.rows != layer.output.height for job in tiler.whole)
        }
        self._most_maps = room.for_maps(weight_bytes(network.jobs))

    def best(self) -> SkipPlan | None:
        """Starts with every map resident, and gives up those that save least for their size."""
        read = {source for layer in self.graph.layers for source in layer.sources}
        resident = frozenset(m for m in read - {self.graph.input} if self.reach.changed[m])
        queue = [(-np.inf, index, x.output) for index, x in enumerate(self.graph.layers)]
        queue = [entry for entry in queue if entry[2] in resident]
        while True:
            try:
                return self._plan(resident)
            except DoesNotFit:
                if not queue:
                    return None
            # Losses mostly grow as maps go, so an old figure is checked only when it leads.
            now = self._cycles(resident)
            while True:
                _, index, map = heapq.heappop(queue)
                loss = (self._cycles(resident - {map}) - now) / self.shapes[map].size
                if not queue or loss <= queue[0][0]:
                    break
                heapq.heappush(queue, (loss, index, map))
            resident -= {map}

    def _computed(self, resident: frozenset[Map]) -> dict[Map, Mask | None]:
        """While the masks do not fit, the layers that do least work for theirs go without."""
        lanes, whole = self.config.lanes, set(self._unmaskable)
        while True:
            computed = self.reach.computed(resident, whole)
            work: Counter[Mask] = Counter()
            for map, mask in computed.items():
                work.update({mask: self._dense_cycles[map]} if mask else {})
            sizes = {mask: mask.shape(lanes).size for mask in work}
            if sum(sizes.values()) <= self._mask_words * lanes:
                return computed
            least = min(work, key=lambda mask: work[mask] / sizes[mask])
            whole |= {map for map, mask in computed.items() if mask is least}

    def _cycles(self, resident: frozenset[Map]) -> float:
        computed = self._computed(resident)
        known = evaluate(self.reach.derived(computed.values()), self._known)
        shares = {map: known[mask].mean() if mask else 1 for map, mask in computed.items()}
        return sum(cycles * shares[map] for map, cycles in self._dense_cycles.items())

    def _place_masks(self, masks: list[Mask], used: set[Mask | None]) -> dict[Mask, Placement]:
        """From address 0. Those that layers use come first, where the mask memory mirrors them."""
        placements, address, lanes = {}, 0, self.config.lanes
        for mask in sorted(masks, key=lambda mask: mask not in used):
            placements[mask] = replace(mask.shape(lanes), address=address)
            address += placements[mask].size
        return placements

    def _plan(self, resident: frozenset[Map]) -> SkipPlan:
        config, tiles = self.config, self.reach.tiles
        computed = self._computed(resident)
        used = set(computed.values())
        derived = self.reach.derived(used)
        masks = self._place_masks([*derived, tiles], used)
        start = max(mask.address + mask.size for mask in masks.values())
        crowded = DoesNotFit("its resident maps leave no room for the weights")
        if start + sum(self.shapes[map].size for map in resident) > self._most_maps:
            raise crowded
        layout = Layout(self.network, self._runs, self._room, kept=resident, start=start)
        if max(layout.ends) > self._most_maps:
            raise crowded

        # Clearing the tiles also gives the last mask time to land before a walker reads it.
        update = [mask.job(config, masks, marks=mask in used) for mask in (*derived, tiles)]
        masked = []
        for job in layout.jobs:
            if job.layer and (mask := computed[job.layer.output]):
                place = {"mask": masks[mask].address, "mask_row": masks[mask].row_pitch}
                fields = {name: value // config.lanes for name, value in place.items()}
                job = replace(job, fields=job.fields | fields | {"masked": 1})
                masked.append((job, mask))
            update.append(job)

        room = self._room.with_program([*layout.jobs, *update])
        if max(layout.ends) > room.for_maps(weight_bytes(update)):
            raise crowded
        whole, *others = layout.link(room, update)
        if [stage.pages for stage in others] != [whole.pages]:
            raise DoesNotFit("its two routines do not fit together")
        fixed = others[0].routine
        fixed = replace(fixed, cycles=fixed.cycles - sum(job.cycles() for job, _ in masked))
        masking = Masking(resident, masks[tiles], computed, [tiles, *derived], fixed, masked)
        return SkipPlan(whole, masking)


def plan_masks(network: Network, runs: Sequence[Run], room: Room) -> SkipPlan | None:
    """For ``runs`` of whole layers. Masks take memory, so if need be fewer are tried."""
    sizes = MASK_WORDS, MASK_WORDS // 4
    return next(
        filter(None, (_Planner(network, runs, room, words).best() for words in sizes)), None
    )
