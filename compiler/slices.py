"""Cuts up, by channels and columns, a layer of which not even one row fits the engine."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product

from cnnc.hw.config import EngineConfig

from .graph import FixedLayer
from .jobs import DoesNotFit
from .maps import Map
from .placement import Placement, Region, ceil_div, shapes
from .stage import Room
from .tiling import Tiler, end_row, first_row

Tiled = tuple[Tiler, Mapping[Map, Placement]]


def tile(config: EngineConfig, layer: FixedLayer, known: Mapping[Map, Placement]) -> list[Tiled]:
    """The layer itself if it can run a row at a time, or else slices that can."""
    try:
        return [_checked(config, layer, known)]
    except DoesNotFit:
        _, columns, channels = layer.output.shape
    # A slice is whole words of a dense layer, and whole groups or a part of one in any other.
    per_group = channels // layer.groups
    sizes = list(range(config.lanes, channels, config.lanes))
    if layer.groups > 1 and not layer.depthwise:
        sizes = [n for n in range(1, channels) if n % per_group == 0 or per_group % n == 0]
    while True:
        # Fewer channels of a dense layer still read the whole source.
        smaller = [size for size in sizes if size < channels]
        if smaller and (layer.groups > 1 or columns == 1):
            channels = min(smaller, key=lambda size: abs(2 * size - channels))
        else:
            columns = ceil_div(columns, 2)
        try:
            return list(_slices(config, layer, columns, channels))
        except DoesNotFit:
            if columns == 1 and channels <= min(sizes, default=channels):
                raise


def _checked(config: EngineConfig, layer: FixedLayer, known: Mapping[Map, Placement]) -> Tiled:
    tiler = Tiler(config, layer, known)
    # A stride along the rows needs two of each phase to show.
    rows = min(layer.output.height, 2 * layer.spread[0])
    reach = max(end_row(layer, row + 1) - first_row(layer, row) for row in range(layer.spread[0]))
    bands = {map: replace(known[map], rows=max(min(reach, map.height), 1)) for map in layer.sources}
    bands[layer.output] = replace(known[layer.output], rows=1)
    for job in tiler.jobs(bands, range(rows)):
        job.encode(0, 0)  # any field may be too small
        if job.program_words > config.program_words:
            raise DoesNotFit(f"its program is longer than {config.program_words} words")
    maps = sum(band.size + 2 * config.lanes for band in bands.values())
    weights = max(job.kernel.group_bytes for job in tiler.whole)
    if maps > Room.paging(config, tiler.whole).for_maps(weights):
        raise DoesNotFit(
            f"it needs {maps:,} bytes of maps and {weights:,} of weights, "
            f"and the engine has {config.segments} segments of {config.segment_bytes:,}"
        )
    return tiler, known


def _slices(
    config: EngineConfig, layer: FixedLayer, columns: int, channels: int
) -> Iterator[Tiled]:
    whole = layer.output
    for channel, column in product(
        range(0, whole.channels, channels), range(0, whole.width, columns)
    ):
        size = min(columns, whole.width - column), min(channels, whole.channels - channel)
        output = Map(f"{whole.name}/{column}:{channel}", whole.height, *size)
        part, regions = _part(layer, output, Region(whole, 0, column, channel))
        own = {map: replace(x, region=regions[map]) for map, x in shapes(config, [part]).items()}
        yield _checked(config, part, own)


def _part(layer: FixedLayer, output: Map, region: Region) -> tuple[FixedLayer, dict[Map, Region]]:
    """The layer that makes just ``output``, from just what that reaches."""
    window, pool, source = layer.window, layer.pool, layer.sources[0]
    first_sum = region.column * pool.strides[1] - pool.pads[1]
    left = first_sum * window.strides[1] - window.pads[1]
    first = min(max(first_row(layer, region.column, axis=1), 0), source.width - 1)
    width = max(min(end_row(layer, region.column + output.width, axis=1), source.width) - first, 1)

    per_group, inputs = layer.output.channels // layer.groups, layer.weights.shape[-1]
    first_input, groups = region.channel // per_group * inputs, ceil_div(output.channels, per_group)
    sources = tuple(
        Map(f"{output.name}/{i}", x.height, width, x.channels if layer.joins else groups * inputs)
        for i, x in enumerate(layer.sources)
    )
    wholes = (Region(map, 0, first, first_input) for map in layer.sources)
    chosen = slice(region.channel, region.channel + output.channels)
    part = replace(
        layer,
        sources=sources,
        output=output,
        groups=groups,
        # A padded pool follows an identity, so its padding can move to the window.
        window=replace(window, pads=(window.pads[0], first * layer.spread[1] - left)),
        pool=replace(pool, pads=(pool.pads[0], 0)),
        sum_size=(layer.sum_size[0], pool.reach(1, region.column + output.width) - first_sum),
        pad=layer.pad[first_input:][: groups * inputs],
        weights=layer.weights[:, chosen],
        bias=layer.bias[chosen],
        mantissa=layer.mantissa[chosen],
        shift=layer.shift[chosen],
    )
    return part, dict(zip(sources, wholes, strict=True)) | {output: region}
