"""An engine's parameters, and the timing that the scheduler may count on."""

from dataclasses import dataclass

from .isa import BYTE_ADDRESS, PROGRAM_WORD_BYTES

BATCH_SIZES = range(16, 19)
"""How many output positions may share one load of the weights. A step takes one cycle for each."""

HEADER_WORDS = 4
"""Weight words, and cycles, that carry a group's requantiser constants."""

MIN_GROUP_CYCLES = 32
"""One group's constants must take effect before the next group's are read."""

BANK_DEPTH = 2048
TABLE_COUNT = 8
MASK_WORDS = 2048

COMPACT_BATCH = 255
"""The compact engine walks so many positions at a time."""

COMPACT_FETCH, COMPACT_STEP, COMPACT_LANE = 17, 8, 39
"""Its cycles for an instruction, a step and a lane's results, besides one for each position."""


@dataclass(frozen=True, kw_only=True)
class EngineConfig:
    """``lanes`` output channels are computed at once, each from ``taps`` words of input bytes.

    Each lane has ``lanes`` multipliers: ``hard_columns`` of the chip's own, and the rest in LUTs.
    A ``compact`` engine is for chips whose memory has one port: it does one thing at a time.
    """

    lanes: int
    segments: int
    hard_columns: int = 0
    program_words: int = 4096
    compact: bool = False

    def __post_init__(self) -> None:
        if self.lanes not in (4, 8, 16):
            raise ValueError(f"lanes must be 4, 8 or 16, not {self.lanes}")
        if not 0 <= self.hard_columns <= self.lanes:
            raise ValueError(f"hard_columns must be 0 to {self.lanes}, not {self.hard_columns}")
        if self.compact and (self.lanes, self.segments) != (4, 8):
            raise ValueError("a compact engine has 4 lanes and 8 segments")
        # Word addresses have 16 bits.
        most = min(1 << BYTE_ADDRESS, self.lanes << 16) // self.segment_bytes
        if not 2 <= self.segments <= most:
            raise ValueError(f"segments must be 2 to {most}, not {self.segments}")
        if self.program_words not in (1024, 2048, 4096):
            raise ValueError(f"program_words must be 1024, 2048 or 4096, not {self.program_words}")

    @property
    def taps(self) -> int:
        return 1 if self.compact else 2

    @property
    def peak_macs(self) -> int:
        return self.taps * self.lanes**2

    @property
    def segment_bytes(self) -> int:
        return 2 * self.lanes * BANK_DEPTH

    @property
    def memory_bytes(self) -> int:
        return self.segments * self.segment_bytes

    @property
    def weights_alignment(self) -> int:
        """Weights start at a multiple of this, above the maps: a segment cannot give both."""
        return 2 * self.lanes if self.compact else self.segment_bytes

    def memory_beside(self, program_words: int) -> int:
        """Bytes for maps and weights. A compact engine keeps its program above them."""
        return self.memory_bytes - self.compact * program_words * PROGRAM_WORD_BYTES

    @property
    def buffer_bytes(self) -> int:
        """Of requests, which wait while the board runs or replies."""
        return 2048 if self.compact else 4096

    @property
    def drain_cycles(self) -> int:
        """From an instruction's last step to the next one's header: its results reach memory."""
        return 1 if self.compact else self.lanes + 42
