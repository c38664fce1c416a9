"""Which positions each layer must recompute after a change, for a choice of resident maps."""

from collections.abc import Iterable

import numpy as np

from .graph import FixedLayer, Graph
from .maps import Map, Pair
from .masks import Axis, Mask
from .placement import Placement, ceil_div

TILE = 4
"""The host sends squares of this many pixels a side."""

_FEWEST_POSITIONS = 64
"""A mask for fewer costs more cycles than it can save."""


class Reach:
    """Builds masks over positions, and reuses equal ones. None stands for every position.

    A resident map is recomputed where its inputs changed. Any other holds nothing from the last
    frame, so it is recomputed wherever its readers need it, halo included.
    """

    def __init__(self, graph: Graph[FixedLayer], shapes: dict[Map, Placement]) -> None:
        self.graph, self.shapes = graph, shapes
        self.tiles = Mask((ceil_div(graph.input.height, TILE), ceil_div(graph.input.width, TILE)))
        self._masks: dict[object, Mask] = {}
        self.changed: dict[Map, Mask | None] = {graph.input: self.tiles}
        for layer in graph.layers:
            terms = [(self.changed[source], self._axes(layer, source)) for source in layer.sources]
            self.changed[layer.output] = self._union(layer.output, terms)

    def computed(self, resident: frozenset[Map], whole: set[Map]) -> dict[Map, Mask | None]:
        """The mask of each layer's output. Those in ``whole`` go without one."""
        masks: dict[Map, Mask | None] = {}
        needs: dict[Map, list[tuple[Mask | None, tuple[Axis, Axis]]]] = {}
        for layer in reversed(self.graph.layers):
            map = layer.output
            terms = [] if map in resident else needs.get(map, [])
            if map in resident or map in self.graph.outputs:
                terms.append((self.changed[map], (Axis(), Axis())))
            masks[map] = None if map in whole else self._union(map, terms)
            for source in layer.sources:
                down, across = self._axes(layer, source)
                needs.setdefault(source, []).append(
                    (masks[map], (down.backwards(), across.backwards()))
                )
        return masks

    def _cell(self, map: Map) -> Pair:
        """The pixels that one bit of the map's mask stands for."""
        shape = self.shapes[map]
        return (TILE, TILE) if map == self.graph.input else (1, shape.lanes // shape.depth)

    def _axes(self, layer: FixedLayer, source: Map) -> tuple[Axis, Axis]:
        window, pool = layer.window, layer.pool
        cell, unit = self._cell(layer.output), self._cell(source)

        def axis(i: int) -> Axis:
            low = -pool.pads[i] * window.strides[i] - window.pads[i]
            high = window.reach(i, pool.reach(i, cell[i])) - 1
            return Axis(
                cell[i] * pool.strides[i] * window.strides[i], low, high, unit[i] * layer.spread[i]
            )

        return axis(0), axis(1)

    def _union(self, map: Map, terms: list[tuple[Mask | None, tuple[Axis, Axis]]]) -> Mask | None:
        size = map.height, ceil_div(map.width, self._cell(map)[1])
        lanes = self.shapes[map].lanes
        parts = []
        for source, axes in terms:
            down, across = (axis.simplified() for axis in axes)
            if source is None or size[0] * size[1] < _FEWEST_POSITIONS or lanes % across.period:
                return None
            parts.append(self._mask(size, (source,), (down, across)))
        return self._mask(size, tuple(dict.fromkeys(parts)), (Axis(), Axis()))

    def _mask(self, size: Pair, sources: tuple[Mask, ...], axes: tuple[Axis, Axis]) -> Mask:
        first = sources[0]
        # The tiles are cleared before any layer runs, so no layer may use them as they are.
        if (sources, axes, size) == (
            (first,),
            (Axis(), Axis()),
            first.size,
        ) and first is not self.tiles:
            return first
        return self._masks.setdefault((size, sources, axes), Mask(size, sources, axes))

    def derived(self, wanted: Iterable[Mask | None]) -> list[Mask]:
        """``wanted`` and all that they come from but the tiles, each after its sources."""
        needed = set(wanted)
        for mask in reversed(self._masks.values()):
            if mask in needed:
                needed.update(mask.sources)
        return [mask for mask in self._masks.values() if mask in needed]


def evaluate(masks: list[Mask], known: dict[Mask, np.ndarray]) -> dict[Mask, np.ndarray]:
    """Adds to ``known`` those of ``masks`` that it lacks."""
    for mask in masks:
        if mask not in known:
            known[mask] = mask.evaluate(known)
    return known
