"""How maps lie in the engine's memory, and where."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cnnc.hw.config import EngineConfig

from .graph import FixedLayer
from .maps import Map


def ceil_div(amount: int, unit: int) -> int:
    return -(-amount // unit)


class Region(NamedTuple):
    """The part of the model's ``map`` from that row, column and channel on."""

    map: Map
    row: int = 0
    column: int = 0
    channel: int = 0


@dataclass(frozen=True, kw_only=True)
class Placement:
    """A map in planes of ``depth`` bytes a pixel. A narrow map packs several pixels in a word.

    If ``banked``, rows and planes are an odd number of words apart, so that neighbours in any
    direction lie in different banks and can be read in the same cycle.
    """

    map: Map
    region: Region
    """What the host knows it as."""
    lanes: int
    depth: int
    rows: int
    """A plane has room for so many, which may be just a band of the map."""
    value_bytes: int = 1
    banked: bool = True
    address: int = 0
    """Of row 0, even where that has left the band."""

    @property
    def planes(self) -> int:
        return ceil_div(self.map.channels * self.value_bytes, self.depth)

    @property
    def row_bytes(self) -> int:
        return self.map.width * self.depth

    @property
    def row_pitch(self) -> int:
        return (ceil_div(self.row_bytes, self.lanes) | self.banked) * self.lanes

    @property
    def plane_pitch(self) -> int:
        return (self.rows * self.row_pitch // self.lanes | self.banked) * self.lanes

    @property
    def size(self) -> int:
        return self.planes * self.plane_pitch

    @property
    def link_bytes(self) -> int:
        return self.planes * self.map.height * self.row_bytes

    @property
    def index(self) -> tuple[slice, ...]:
        """Of its values, in an array of the region's map."""
        corner = zip(self.region[1:], self.map.shape, strict=True)
        return tuple(slice(first, first + count) for first, count in corner)

    def band(self, rows: range) -> "Placement":
        """Just those rows, as a map of their own."""
        return replace(
            self,
            map=replace(self.map, height=len(rows)),
            region=self.region._replace(row=self.region.row + rows.start),
            address=self.address + rows.start * self.row_pitch,
        )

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


def shapes(config: EngineConfig, layers: Sequence[FixedLayer]) -> dict[Map, Placement]:
    """A placement for each map of ``layers``, in an even or an odd word as suits its readers."""
    lanes, made = config.lanes, {layer.output for layer in layers}
    inputs = [map for layer in layers for map in layer.sources if map not in made]

    def depth(map: Map, *, packed: bool = False, value_bytes: int = 1) -> int:
        pixel = map.channels * value_bytes
        # The engine writes whole words, so its pixels must divide one. The host's need not.
        return min(pixel if packed else 1 << (pixel - 1).bit_length(), lanes)

    together = [layer.sources for layer in layers if len(layer.sources) > 1]
    depths = {map: depth(map, packed=not any(map in maps for maps in together)) for map in inputs}
    # Each colour may have its own padding, which needs pixels of three bytes or of a word.
    depths |= {map: lanes for map in inputs if map.channels == 3 and depths[map] != 3}
    value_bytes = {layer.output: 1 + layer.wide for layer in layers}
    for layer in layers:
        # Each phase of a spread layer writes its own pixels, so they cannot share a word.
        alone = layer.spread[1] > 1
        depths[layer.output] = lanes if alone else depth(layer.output, value_bytes=1 + layer.wide)
    # The sources of one layer are walked with the same strides.
    while uneven := [maps for maps in together if len({depths[map] for map in maps}) > 1]:
        depths |= dict.fromkeys(uneven[0], max(depths[map] for map in uneven[0]))
    # Two sources can be read together if they lie in words of opposite parity.
    odd: dict[Map, int] = {}
    for layer in (layer for layer in layers if len(layer.sources) > 1 and not config.compact):
        steps = [ceil_div(x.channels, depths[x]) if layer.joins else 1 for x in layer.sources]
        words = dict(zip(layer.sources, np.cumsum([0, *steps]).tolist(), strict=False))
        first = next((odd[map] - word for map, word in words.items() if map in odd), 0)
        odd = {map: (first + word) % 2 for map, word in words.items()} | odd
    return {
        map: Placement(
            map=map,
            region=Region(map),
            lanes=lanes,
            depth=depth,
            rows=map.height,
            value_bytes=value_bytes.get(map, 1),
            banked=not config.compact,
            address=odd.get(map, 0) * lanes,
        )
        for map, depth in depths.items()
    }


class Tenant(NamedTuple):
    """Needs ``size`` bytes from layer ``born`` to layer ``dies``."""

    shape: Placement
    size: int
    born: int
    dies: int


def allocate(
    tenants: Sequence[Tenant], ceilings: np.ndarray, start: int = 0
) -> tuple[list[int], np.ndarray]:
    """Addresses of the same parity as the shapes', and where the maps end during each layer.

    Tenants that are never alive together share. They keep under ``ceilings`` if they can.
    """
    sizes, born, dies = np.array([tenant[1:] for tenant in tenants], int).reshape(-1, 3).T
    lives = [slice(tenant.born, tenant.dies + 1) for tenant in tenants]
    rivals = [np.flatnonzero((born <= x.dies) & (x.born <= dies)).tolist() for x in tenants]

    def first_fit(order: np.ndarray) -> tuple[list[int], np.ndarray]:
        taken: dict[int, tuple[int, int]] = {}
        ends = np.full(len(ceilings), start)
        for index in order.tolist():
            (shape, size, *_), address = tenants[index], start
            near = sorted(taken[rival] for rival in rivals[index] if rival in taken)
            for first, end in [*near, (1 << 62, 0)]:
                address += (shape.address - address) % (shape.lanes << shape.banked)
                if address + size <= first:
                    break
                address = max(address, end)
            taken[index] = address, address + size
            ends[lives[index]] = np.maximum(ends[lives[index]], address + size)
        return [taken[index][0] for index in range(len(tenants))], ends

    if not len(sizes):  # the host runs the whole model
        return first_fit(np.zeros(0, int))

    # No order always wins: by size, outwards from the fullest moment, or by the length of life.
    spare = ceilings.copy()
    for life, size in zip(lives, sizes, strict=True):
        spare[life] -= size
    peak, lowest = spare.argmin(), np.array([ceilings[life].min() for life in lives])
    keys = 0 * sizes, np.maximum(np.maximum(born - peak, peak - dies), 0), born - dies
    tries = (first_fit(np.lexsort((-sizes, key, lowest))) for key in keys)
    return min(tries, key=lambda fit: (np.maximum(fit[1] - ceilings, 0).sum(), fit[1].max()))
