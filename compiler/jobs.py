"""A job is one instruction with its steps and weights. Here it is encoded, and timed."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from amaranth.lib.data import ArrayLayout, Layout

from cnnc.hw.config import (
    BATCH_SIZES,
    COMPACT_BATCH,
    COMPACT_FETCH,
    COMPACT_LANE,
    COMPACT_STEP,
    HEADER_WORDS,
    MIN_GROUP_CYCLES,
    EngineConfig,
)
from cnnc.hw.isa import (
    BYTE_ADDRESS,
    CHANNEL,
    INSTRUCTION,
    MANTISSA_POINT,
    PROGRAM_WORD_BYTES,
    WEIGHT_OFFSET,
    program_words,
    step_layout,
)

from .graph import FixedLayer
from .placement import Placement, ceil_div


class DoesNotFit(Exception):
    """Some limit of the engine is passed. The message names it."""


class Tap(NamedTuple):
    offset: int
    row: int
    byte: int

    def moved(self, by: "Tap") -> "Tap":
        return Tap(self.offset + by.offset, self.row + by.row, self.byte + by.byte)


_WALKER_LATENCY = 25
"""The walker starts during the drain, of which this much goes on fetching and its pipeline."""

ORIGIN = Tap(0, 0, 0)
IDENTITY_TABLE = bytes(range(256))


@dataclass(frozen=True, kw_only=True, eq=False)
class Kernel:
    """The weights of a job. Jobs that differ only in their addresses, rows or mask share them."""

    config: EngineConfig
    taps: tuple[Tap, ...]
    """Of any of those jobs: only their banks matter."""
    weights: np.ndarray
    """Group, lane, tap, byte."""
    channels: dict[str, np.ndarray]
    """The requantiser's constants, each by group and lane."""

    @classmethod
    def plain(cls, config: EngineConfig, taps: tuple[Tap, ...], weights: np.ndarray) -> "Kernel":
        """Its results are its sums, limited to a byte."""
        constants = {"bias": 0, "mantissa": 1 << MANTISSA_POINT, "shift": 0}
        channels = {name: np.full(weights.shape[:2], value) for name, value in constants.items()}
        return cls(config=config, taps=taps, weights=weights.astype(np.int8), channels=channels)

    @property
    def groups(self) -> int:
        return len(self.weights)

    @cached_property
    def pairs(self) -> tuple[tuple[int, ...], ...]:
        """The taps of each step. Two must use opposite banks; -1 is a tap with no weights."""
        if self.config.compact:
            return tuple((index,) for index in range(len(self.taps)))
        lanes = self.config.lanes
        by_bank = defaultdict(list)
        for index, tap in enumerate(self.taps):
            by_bank[tap.offset % (2 * lanes)].append(index)
        return tuple(
            (first, second) if first >= 0 else (second, first)
            for bank in range(lanes)
            for first, second in zip_longest(by_bank[bank], by_bank[bank + lanes], fillvalue=-1)
        )

    @cached_property
    def diagonal(self) -> bool:
        return np.count_nonzero(self.weights) == np.count_nonzero(self.weights.diagonal(0, 1, 3))

    @property
    def group_bytes(self) -> int:
        lanes, taps = self.config.lanes, self.config.taps
        step = taps * lanes * (1 if self.diagonal else lanes)
        return 2 * HEADER_WORDS * lanes + len(self.pairs) * step

    @cached_property
    def size(self) -> int:
        return self.groups * self.group_bytes + -self.groups * self.group_bytes % (
            2 * self.config.lanes
        )

    @cached_property
    def encoded(self) -> bytes:
        """For each group a header, then for each step a double word for each column.

        The compact engine takes single words, and then each lane's constants in turn.
        """
        lanes, constants = self.config.lanes, self.channels
        padded = np.pad(self.weights, ((0, 0), (0, 0), (0, 1), (0, 0)))
        steps = padded[:, :, np.array(self.pairs)]  # group, lane, step, half, byte
        if not self.config.compact:
            first, second = np.moveaxis(steps.astype(np.int32) + WEIGHT_OFFSET, 3, 0)
            excess = (first * second - WEIGHT_OFFSET**2).sum(axis=(2, 3))
            constants = constants | {"bias": constants["bias"] - excess}

        packed = sum(
            (values.astype(np.int64) % (1 << CHANNEL[name].width)) << CHANNEL[name].offset
            for name, values in constants.items()
        )
        header = np.asarray(packed, "<i8").view(np.int8).reshape(-1, lanes, HEADER_WORDS, 2)
        words = steps.diagonal(0, 1, 4) if self.diagonal else steps.transpose(0, 2, 4, 3, 1)
        parts = (words, header) if self.config.compact else (header.transpose(0, 2, 3, 1), words)
        encoded = np.hstack([part.reshape(self.groups, -1) for part in parts]).tobytes()
        return encoded + bytes(-len(encoded) % (2 * lanes))

    def part(self, groups: slice) -> "Kernel":
        channels = {name: values[groups] for name, values in self.channels.items()}
        return replace(self, weights=self.weights[groups], channels=channels)


@dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """``fields`` are those of the instruction that do not follow from the rest."""

    kernel: Kernel
    rows: int
    columns: int
    fields: dict[str, Any]
    taps: tuple[Tap, ...]
    sums: tuple[Tap, ...] = (ORIGIN,)
    """The window is moved by each in turn, and the largest result is kept."""
    table: bytes = IDENTITY_TABLE
    layer: FixedLayer | None = None
    """The one that it works for."""
    completes: Placement | None = None
    """The rows of that layer's output that are all there after it."""

    @cached_property
    def config(self) -> EngineConfig:
        return self.kernel.config

    @cached_property
    def groups(self) -> int:
        return self.kernel.groups

    @cached_property
    def steps(self) -> int:
        return len(self.kernel.pairs) * len(self.sums)

    @cached_property
    def batch(self) -> int:
        """The batch size that wastes the fewest slots."""
        positions = 1 if self.fields.get("masked") else self.rows * self.columns
        return min(BATCH_SIZES, key=lambda size: ceil_div(positions, size) * size)

    def cycles(self, batches: int = 0, walk: int = 0, first_walk: int = 0, wanted: int = 0) -> int:
        """The cycle model. It is exact for a whole region, which the defaults stand for.

        Under a mask the array may also wait for the walker, which takes ``walk`` cycles to list a
        group's ``batches``, and ``first_walk`` for the first of them. They hold ``wanted``
        positions.
        """
        if self.config.compact:
            return self._compact_cycles(wanted if walk else self.rows * self.columns)
        batch = self.batch * self.steps
        group = HEADER_WORDS + batch * (batches or ceil_div(self.rows * self.columns, self.batch))
        busy = (self.groups - 1) * max(group, MIN_GROUP_CYCLES) + group
        drain = self.config.drain_cycles
        lead = drain - _WALKER_LATENCY
        waiting = max(busy + first_walk - lead, self.groups * walk - lead + batch)
        return max(busy, waiting if walk else 0) + drain

    def _compact_cycles(self, wanted: int) -> int:
        walked, steps, lanes = self.rows * self.columns, len(self.kernel.pairs), self.config.lanes
        turns = ceil_div(walked, COMPACT_BATCH) * (steps * COMPACT_STEP + lanes * COMPACT_LANE)
        group = walked + len(self.sums) * (turns + wanted * (steps + lanes))
        return COMPACT_FETCH + self.groups * group

    @property
    def program_words(self) -> int:
        return _program_words(self.config.taps, self.steps)

    def part(self, first: int, kernel: Kernel) -> "Job":
        """For the groups from ``first`` on, whose weights are ``kernel``."""
        fields = self.fields
        moved = {x: fields[x] + first * fields[f"{x}_group"] for x in ("source", "target")}
        completes = self.completes if first + kernel.groups == self.groups else None
        return replace(self, kernel=kernel, fields=fields | moved, completes=completes)

    def encode(self, weights_address: int, table: int) -> bytes:
        instruction = self.fields | {
            "source": self.fields["source"] % (1 << BYTE_ADDRESS),
            "last_column": self.columns - 1,
            "last_row": self.rows - 1,
            "last_group": self.groups - 1,
            "weights": weights_address // (2 * self.config.lanes),
            "extra_slots": self.batch - BATCH_SIZES.start,
            "diagonal": int(self.kernel.diagonal),
            "table": table,
        }
        steps = _encode_steps(self.config.lanes, self.kernel.pairs, self.taps, self.sums)
        return _encode(INSTRUCTION, instruction) + steps


@cache
def _program_words(taps: int, steps: int) -> int:
    """A layout is slow to give its size."""
    return program_words(INSTRUCTION) + steps * program_words(step_layout(taps))


@lru_cache(256)
def _encode_steps(
    lanes: int, pairs: tuple[tuple[int, ...], ...], taps: tuple[Tap, ...], sums: tuple[Tap, ...]
) -> bytes:
    """Most bands of a layer have the same."""
    records, last_pair, last_sum = [], len(pairs) - 1, len(sums) - 1
    for sum_index, move in enumerate(sums):
        for index, pair in enumerate(pairs):
            idle = taps[pair[0]].moved(Tap(lanes, 0, 0))
            step = {
                "taps": [_tap_fields((taps[i] if i >= 0 else idle).moved(move)) for i in pair],
                "opens": index == 0,
                "closes": index == last_pair,
                "first": index == sum_index == 0,
                "last": (index, sum_index) == (last_pair, last_sum),
            }
            records.append(_encode(step_layout(len(pair)), step))
    return b"".join(records)


def _tap_fields(tap: Tap) -> dict[str, int]:
    # Addresses wrap, so an offset may point backwards.
    return tap._asdict() | {"offset": tap.offset % (1 << BYTE_ADDRESS)}


def _encode(layout: Layout, values: dict[str, Any]) -> bytes:
    return _pack(layout, values).to_bytes(program_words(layout) * PROGRAM_WORD_BYTES, "little")


def _pack(layout: Layout, values: Any) -> int:
    """Like ``layout.const``, but a value that is too large is an error and is not cut short."""
    bits = 0
    for name, value in enumerate(values) if isinstance(layout, ArrayLayout) else values.items():
        field = layout[name]
        if isinstance(field.shape, Layout):
            bits |= _pack(field.shape, value) << field.offset
            continue
        span = 1 << field.width
        lowest = -span // 2 if getattr(field.shape, "signed", False) else 0
        if not lowest <= value < lowest + span:
            raise DoesNotFit(
                f"its {name} is {value}, and the engine's limit is {lowest + span - 1}"
            )
        bits |= int(value) % span << field.offset
    return bits
