"""Lays the maps of large depthwise layers in planes of half a word, where that is quicker.

A word then holds two pixels, whose windows share taps: a 3x3 kernel takes three steps and not
five. But its weights are no longer diagonal, and the layers around it may be slower.
"""

from collections import ChainMap
from dataclasses import replace

from .graph import FixedLayer
from .maps import Map
from .network import Network
from .placement import Placement
from .tiling import Tiler

_CYCLES_A_BYTE = 1
"""More weights must save so much, as they take room from the maps."""


def narrowed(network: Network) -> Network | None:
    """None if it would gain nothing."""
    config, shapes = network.config, dict(network.shapes)
    if list(network.graph.layers) != network.layers:
        return None
    users: dict[Map, list[FixedLayer]] = {}
    for layer in network.layers:
        for map in (layer.output, *layer.sources):
            users.setdefault(map, []).append(layer)
    free = {
        map
        for map in network.made.keys() - network.due.keys()
        if all(len(x.sources) == 1 and x.spread == (1, 1) for x in users[map])
    }
    prices = {tiler.layer: _price(tiler) for tiler in network.tilers}

    def gains(layers: set[FixedLayer], trial: dict[Map, Placement]) -> dict[FixedLayer, int]:
        return {x: prices[x] - _price(Tiler(config, x, ChainMap(trial, shapes))) for x in layers}

    for layer in network.layers:
        maps = layer.output, layer.sources[0]
        if layer.depthwise and all(x in free and shapes[x].depth == config.lanes for x in maps):
            trial = {map: replace(shapes[map], depth=config.lanes // 2) for map in maps}
            if gains({layer}, trial)[layer] <= 0:
                continue
            gained = gains({user for map in maps for user in users[map]}, trial)
            if sum(gained.values()) > 0:
                shapes |= trial
                prices |= {user: prices[user] - gain for user, gain in gained.items()}
    return None if shapes == network.shapes else Network(config, network.graph, shapes)


def _price(tiler: Tiler) -> int:
    return sum(job.cycles() + _CYCLES_A_BYTE * job.kernel.size for job in tiler.whole)
