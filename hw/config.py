"""An engine's parameters, and the timing that the scheduler may count on."""

from dataclasses import dataclass

BATCH_SIZES = range(16, 19)
"""How many output positions may share one load of the weights. A step takes one cycle for each."""

HEADER_WORDS = 4
"""Weight words, and cycles, that carry a group's requantiser constants."""

MIN_GROUP_CYCLES = 32
"""One group's constants must take effect before the next group's are read."""

BANK_DEPTH = 2048
TABLE_COUNT = 8
MASK_WORDS = 2048


@dataclass(frozen=True, kw_only=True)
class EngineConfig:
    """``lanes`` output channels are computed at once, each from ``2 * lanes`` input bytes.

    Each lane has ``lanes`` multipliers: ``hard_columns`` of the chip's own, and the rest in LUTs.
    """

    lanes: int
    hard_columns: int
    segments: int
    program_words: int = 4096

    def __post_init__(self) -> None:
        if self.lanes not in (4, 8, 16):
            raise ValueError(f"lanes must be 4, 8 or 16, not {self.lanes}")
        if not 0 <= self.hard_columns <= self.lanes:
            raise ValueError(f"hard_columns must be 0 to {self.lanes}, not {self.hard_columns}")

    @property
    def peak_macs(self) -> int:
        return 2 * self.lanes**2

    @property
    def segment_bytes(self) -> int:
        return 2 * self.lanes * BANK_DEPTH

    @property
    def memory_bytes(self) -> int:
        return self.segments * self.segment_bytes

    @property
    def drain_cycles(self) -> int:
        """From an instruction's last step to the next one's header: its results reach memory."""
        return self.lanes + 42
