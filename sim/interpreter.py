"""Carries out the engine's instructions in NumPy, on memories that the host has filled."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from cnnc.compiler.reference import one_thread, requantise
from cnnc.hw.config import HEADER_WORDS, MASK_WORDS, TABLE_COUNT, EngineConfig
from cnnc.hw.isa import (
    BYTE_ADDRESS,
    CHANNEL,
    INSTRUCTION,
    PROGRAM_WORD_BYTES,
    WEIGHT_OFFSET,
    program_words,
    step_layout,
)


class Interpreter:
    """Its memories start random, like a chip's."""

    def __init__(self, config: EngineConfig, seed: int = 0) -> None:
        self.config, random = config, np.random.default_rng(seed)
        self.memory, self.program, self.tables = (
            random.integers(256, size=size, dtype=np.uint8)
            for size in (
                1 << BYTE_ADDRESS,
                config.program_words * PROGRAM_WORD_BYTES,
                TABLE_COUNT * 256,
            )
        )
        self._masks = random.random((MASK_WORDS, config.lanes)) < 0.5
        self._next = 0

    @one_thread
    def run(self, entry: int, count: int) -> None:
        self._next, layout = entry, step_layout(self.config.taps)
        for _ in range(count):
            instruction, steps = self._fetch(INSTRUCTION), [self._fetch(layout)]
            while not steps[-1].last:
                steps.append(self._fetch(layout))
            self._execute(instruction, steps)

    def _fetch(self, layout: Any) -> Any:
        first, self._next = self._next, self._next + program_words(layout)
        words = self.program[first * PROGRAM_WORD_BYTES : self._next * PROGRAM_WORD_BYTES]
        if not len(words):
            raise IndexError("the program runs off its end")
        return layout.from_bits(int.from_bytes(words.tobytes(), "little") % (1 << layout.size))

    def _execute(self, job: Any, steps: list[Any]) -> None:
        lanes, every = self.config.lanes, np.arange(self.config.lanes)
        row, column = np.indices((job.last_row + 1, job.last_column + 1)).reshape(2, -1)
        if job.masked:
            wanted = self._masks[job.mask + row * job.mask_row + column // lanes, column % lanes]
            row, column = row[wanted], column[wanted]
        taps = [(tap.offset, tap.row, tap.byte) for step in steps for tap in step.taps]
        sums = sum(step.closes for step in steps)
        offset, down, across = np.array(taps).T.reshape(3, sums, -1, 1)

        # Position, sum, tap, byte.
        row, byte = row[:, None, None, None], column[:, None, None, None] * job.source_column
        places = job.source + row * job.source_row + byte + offset + every
        y, x = row * job.row_stride + down, byte + across + every
        inside = (y >= 0) & (y < job.height) & (x >= 0) & (x < job.row_bytes)
        padding = np.resize(list(job.pad), lanes)
        targets = job.target + row.ravel() * job.target_row + column * job.target_column

        address = job.weights * 2 * lanes
        for group in range(job.last_group + 1):
            weights, channels, address = self._group(address, offset.shape[1], job.diagonal)
            fetched = self.memory.take(places + group * job.source_group, mode="wrap")
            windows = np.where(inside, fetched, padding).reshape(-1, len(weights))
            results = requantise(channels, windows @ weights)
            results >>= np.where(job.wide & (every % 2 == 0), 0, 8).astype(results.dtype)
            values = self.tables[job.table * 256 + results % 256].reshape(-1, sums, lanes).max(1)
            words = targets + group * job.target_group
            self.memory.reshape(-1, lanes)[words] = values
            if job.marks:
                self._masks[words] = values > 0

    def _group(self, address: int, taps: int, diagonal: int) -> tuple[np.ndarray, Any, int]:
        """A group's weights by input byte and lane, its constants, and the next one's address."""
        lanes, compact = self.config.lanes, self.config.compact
        size, header_size = taps * lanes * (1 if diagonal else lanes), HEADER_WORDS * 2 * lanes
        stored = self.memory[address : address + size + header_size].view(np.int8)
        if compact:
            words, header = stored[:size], stored[size:]
        else:
            words = stored[header_size:]
            header = stored[:header_size].reshape(HEADER_WORDS, 2, lanes).transpose(2, 0, 1)
        # Step, column, half, lane.
        steps = words.reshape(-1, 1 if diagonal else lanes, self.config.taps, lanes).astype(float)
        steps = steps * np.eye(lanes)[:, None] if diagonal else steps

        packed = header.flatten().view("<i8")
        constants = {name: (packed >> f.offset) % (1 << f.width) for name, f in CHANNEL}
        bias = constants["bias"].astype(np.int32).astype(float)
        if not compact:  # what the array adds to each sum
            bias += ((steps + WEIGHT_OFFSET).prod(axis=2) - WEIGHT_OFFSET**2).sum(axis=(0, 1))
        mantissa = constants["mantissa"].astype(np.uint16)
        channels = SimpleNamespace(bias=bias, mantissa=mantissa, shift=constants["shift"])
        return steps.swapaxes(1, 2).reshape(-1, lanes), channels, address + len(stored)
