"""A graph as the scheduler sees it: tiled layers, and how long each map is needed."""

from functools import cached_property

from cnnc.hw.config import EngineConfig

from .graph import FixedLayer, Graph
from .jobs import DoesNotFit, Job
from .maps import Map
from .placement import Placement
from .problems import refuse
from .slices import tile
from .tiling import Tiler


class Network:
    """Times are indices of ``layers``. Slices of a layer have maps of their own, which the host
    cuts from the model's maps and puts together again."""

    def __init__(
        self, config: EngineConfig, graph: Graph[FixedLayer], known: dict[Map, Placement]
    ) -> None:
        self.config, self.graph = config, graph
        self.shapes = dict(known)
        self.tilers: list[Tiler] = []
        problems = []
        for layer in graph.layers:
            try:
                for tiler, own in tile(config, layer, known):
                    self.tilers.append(tiler)
                    self.shapes |= {} if own is known else own
            except DoesNotFit as limit:
                problems.append(
                    f"one pixel of layer {layer.name!r} is too large for the engine: {limit}; "
                    "use a smaller kernel, a narrower layer or a larger board"
                )
        refuse(problems)
        self.layers = layers = [tiler.layer for tiler in self.tilers]
        self.made = {layer.output: index for index, layer in enumerate(layers)}
        reads = [(map, index) for index, layer in enumerate(layers) for map in layer.sources]
        self.first_read, self.last_read = dict(reversed(reads)), dict(reads)

        wanted = dict.fromkeys(graph.outputs, len(layers))
        for map, index in reversed(reads):
            if map not in self.made:
                wanted[self.shapes[map].region.map] = index
        for step in reversed(graph.steps):
            for map in step.sources:
                wanted[map] = min(wanted.get(x, len(layers)) for x in (map, step.output))
        wanted |= {map: i + 1 for map, i in self.made.items() if self.shapes[map].region.map != map}
        self.due = {map: index for map, index in wanted.items() if map in self.made}
        """The layer before which the host needs a map."""
        self.dies = self.made | self.last_read
        """The last layer during which a map must be on chip, if it is kept there."""
        self.dies |= {map: max(self.dies[map], index - 1) for map, index in self.due.items()}

    def outlives(self, map: Map, end: int) -> bool:
        """Whether anything needs it besides the layers before ``end``."""
        return map in self.due or self.last_read.get(map, end) >= end

    @cached_property
    def jobs(self) -> list[Job]:
        """For whole maps, at no particular address."""
        return [job for tiler in self.tilers for job in tiler.whole]
