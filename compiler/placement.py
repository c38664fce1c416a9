"""How maps lie in the engine's memory, and where."""

from dataclasses import dataclass, replace

import numpy as np

from .graph import FixedLayer, Graph, Map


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

    def shape(map: Map, *, packed: bool = False, value_bytes: int = 1) -> Placement:
        pixel = map.channels * value_bytes
        # The engine writes whole words, so its pixels must divide one. The host's need not.
        depth = min(pixel if packed else 1 << (pixel - 1).bit_length(), lanes)
        return Placement(map=map, lanes=lanes, depth=depth, value_bytes=value_bytes)

    added = {map for layer in graph.layers if len(layer.sources) > 1 for map in layer.sources}
    placements = {map: shape(map, packed=map not in added) for map in inputs}
    for layer in graph.layers:
        placements[layer.output] = shape(layer.output, value_bytes=1 + layer.wide)
    return placements


def allocate(
    graph: Graph[FixedLayer], placements: dict[Map, Placement], kept: frozenset[Map] = frozenset()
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
        if len(layer.sources) == 2
        for map, other in (layer.sources, layer.sources[::-1])
    }

    placed: dict[Map, Placement] = {}
    for map in sorted(placements, key=lambda map: -placements[map].size):
        size, lanes = placements[map].size, placements[map].lanes
        partner = placed.get(partners.get(map, map))
        rivals = [p for m, p in placed.items() if born[m] <= dies[map] and born[map] <= dies[m]]

        def aligned(address: int, partner: Placement | None = partner, lanes: int = lanes) -> int:
            return address + ((partner.address + lanes - address) % (2 * lanes) if partner else 0)

        starts = sorted(aligned(at) for at in (0, *(p.address + p.size for p in rivals)))
        address = next(
            at
            for at in starts
            if all(at + size <= p.address or p.address + p.size <= at for p in rivals)
        )
        placed[map] = replace(placements[map], address=address)
    return placed


def end_address(placements: dict[Map, Placement]) -> int:
    return max(placement.address + placement.size for placement in placements.values())
