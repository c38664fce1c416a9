"""How maps lie in the engine's memory, and where."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from .graph import FixedLayer, Graph
from .maps import Map


def ceil_div(amount: int, unit: int) -> int:
    return -(-amount // unit)


@dataclass(frozen=True, kw_only=True)
class Placement:
    """A map in planes of ``depth`` bytes a pixel. A narrow map packs several pixels in a word.

    Rows and planes are an odd number of words apart, so that neighbours in any direction lie in
    different banks and can be read in the same cycle.
    """

    map: Map
    lanes: int
    depth: int
    value_bytes: int = 1
    address: int = 0

    @property
    def planes(self) -> int:
        return ceil_div(self.map.channels * self.value_bytes, self.depth)

    @property
    def row_bytes(self) -> int:
        return self.map.width * self.depth

    @property
    def row_pitch(self) -> int:
        return (ceil_div(self.row_bytes, self.lanes) | 1) * self.lanes

    @property
    def plane_pitch(self) -> int:
        return (self.map.height | 1) * self.row_pitch

    @property
    def size(self) -> int:
        return self.planes * self.plane_pitch

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(f"<u{self.value_bytes}")

    def to_planes(self, values: np.ndarray) -> np.ndarray:
        """From height, width, channels to the bytes of planes, rows, row."""
        data = np.ascontiguousarray(values, self.dtype).view(np.uint8)
        if spare := self.planes * self.depth - data.shape[2]:
            data = np.pad(data, ((0, 0), (0, 0), (0, spare)))
        planes = data.reshape(*self.map.size, self.planes, self.depth).transpose(2, 0, 1, 3)
        return planes.reshape(self.planes, self.map.height, self.row_bytes)

    def from_planes(self, planes: np.ndarray) -> np.ndarray:
        pixels = planes.reshape(self.planes, *self.map.size, self.depth).transpose(1, 2, 0, 3)
        data = np.ascontiguousarray(pixels).reshape(*self.map.size, -1)
        return data.view(self.dtype)[:, :, : self.map.channels]


def shapes(graph: Graph[FixedLayer], inputs: list[Map], lanes: int) -> dict[Map, Placement]:
    """A placement at address 0 for each of ``inputs`` and each layer's output."""

    def depth(map: Map, *, packed: bool = False, value_bytes: int = 1) -> int:
        pixel = map.channels * value_bytes
        # The engine writes whole words, so its pixels must divide one. The host's need not.
        return min(pixel if packed else 1 << (pixel - 1).bit_length(), lanes)

    together = [layer.sources for layer in graph.layers if len(layer.sources) > 1]
    depths = {map: depth(map, packed=not any(map in maps for maps in together)) for map in inputs}
    # Each colour may have its own padding, which needs pixels of three bytes or of a word.
    depths |= {map: lanes for map in inputs if map.channels == 3 and depths[map] != 3}
    value_bytes = {layer.output: 1 + layer.wide for layer in graph.layers}
    for layer in graph.layers:
        # Each phase of a spread layer writes its own pixels, so they cannot share a word.
        alone = layer.spread[1] > 1
        depths[layer.output] = lanes if alone else depth(layer.output, value_bytes=1 + layer.wide)
    # The sources of one layer are walked with the same strides.
    while uneven := [maps for maps in together if len({depths[map] for map in maps}) > 1]:
        depths |= dict.fromkeys(uneven[0], max(depths[map] for map in uneven[0]))
    return {
        map: Placement(map=map, lanes=lanes, depth=depth, value_bytes=value_bytes.get(map, 1))
        for map, depth in depths.items()
    }


def allocate(
    graph: Graph[FixedLayer],
    placements: dict[Map, Placement],
    *,
    kept: frozenset[Map] = frozenset(),
    start: int = 0,
) -> dict[Map, Placement]:
    """Give each map an address. Maps that are never alive together share, unless ``kept``."""
    end = len(graph.layers)
    born = dict.fromkeys(placements, 0) | {x.output: i for i, x in enumerate(graph.layers)}
    dies = born | {map: i for i, layer in enumerate(graph.layers) for map in layer.sources}
    dies |= dict.fromkeys([*graph.outputs, *kept], end)
    born |= dict.fromkeys(kept, 0)
    # The two sources of an Add can be read together if they start in words of opposite parity.
    partners = {
        map: other
        for layer in graph.layers
        if len(layer.sources) == 2 and not layer.joins
        for map, other in (layer.sources, layer.sources[::-1])
    }

    def first_fit(order: list[Map]) -> dict[Map, Placement]:
        placed: dict[Map, Placement] = {}
        for map in order:
            shape, partner = placements[map], placed.get(partners.get(map, map))
            rivals = [p for m, p in placed.items() if born[m] <= dies[map] and born[map] <= dies[m]]
            address = start
            for rival in [*sorted(rivals, key=lambda p: p.address), None]:
                if partner:
                    address += (partner.address + shape.lanes - address) % (2 * shape.lanes)
                if rival is None or address + shape.size <= rival.address:
                    break
                address = max(address, rival.address + rival.size)
            placed[map] = replace(shape, address=address)
        return placed

    # Neither order always wins: the largest maps first, or outwards from the fullest moment.
    alive = np.zeros(end + 1, int)
    for map, shape in placements.items():
        alive[born[map] : dies[map] + 1] += shape.size
    by_size = sorted(placements, key=lambda map: -placements[map].size)
    peak = int(alive.argmax())
    by_crowding = sorted(by_size, key=lambda map: max(born[map] - peak, peak - dies[map], 0))
    tries = (first_fit(by_size), first_fit(by_crowding))
    return min(tries, key=lambda placed: end_address(placed.values()))


def end_address(placements: Iterable[Placement]) -> int:
    return max(placement.address + placement.size for placement in placements)
