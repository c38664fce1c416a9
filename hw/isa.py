"""The layouts of a program, shared by the compiler and the gateware.

A *word* is one byte for each lane. A program is a series of instructions, each followed by its
steps, and each padded to whole 32-bit program words. See docs/architecture.md.
"""

from functools import cache

from amaranth.hdl import signed
from amaranth.lib.data import ArrayLayout, Layout, StructLayout

PROGRAM_WORD_BYTES = 4
BYTE_ADDRESS = 20
WORD_ADDRESS = 16
ROW_INDEX = 12
ROW_OFFSET = 16

INSTRUCTION = StructLayout(
    {
        # The output region. A position is one word of results; a group is one plane of them.
        "last_column": 12,
        "last_row": ROW_INDEX,
        "last_group": 10,
        "target": WORD_ADDRESS,
        "target_column": 4,
        "target_row": 14,
        "target_group": WORD_ADDRESS,
        # Where each position's window starts, in bytes.
        "source": BYTE_ADDRESS,
        "source_column": 12,
        "source_row": BYTE_ADDRESS,
        "source_group": BYTE_ADDRESS,
        # Outside `height` rows of `row_bytes`, byte `i` of a tap reads as `pad[i % 3]`.
        "row_stride": 6,
        "height": ROW_INDEX,
        "row_bytes": ROW_OFFSET,
        "pad": ArrayLayout(8, 3),
        "weights": WORD_ADDRESS,  # in double words
        "extra_slots": 2,  # the batch size, above the smallest
        "diagonal": 1,  # lane `i` sees only byte `i` of each tap
        "wide": 1,  # even lanes give the low byte of their result
        "table": 3,
        # With `masked`, only positions whose mask bit is set are computed.
        "masked": 1,
        "mask": 11,
        "mask_row": 8,
        "marks": 1,  # each result word also becomes a mask word, at the same address
    }
)

TAP = StructLayout({"offset": BYTE_ADDRESS, "row": signed(9), "byte": signed(15)})
"""One word of a window: its address from the window's start, and its place for the padding test."""


@cache
def step_layout(taps: int) -> StructLayout:
    return StructLayout(
        {
            "taps": ArrayLayout(TAP, taps),  # two lie an odd number of words apart
            "opens": 1,  # starts a sum, from the group's first weights
            "closes": 1,  # ends a sum. The result is the largest of the sums
            "first": 1,
            "last": 1,
        }
    )


STEP = step_layout(2)

CHANNEL = StructLayout({"bias": signed(32), "mantissa": 16, "shift": 4, "unused": 12})
"""A lane's requantiser constants."""

GUARD_BITS = 8
MANTISSA_POINT = 14
"""A result is ``sat16(sat16((sum + bias) * 2**8 // 4**shift) * mantissa // 2**14)``."""

WEIGHT_OFFSET = 128
"""The array adds this to each weight, which makes every operand unsigned."""


def program_words(layout: Layout) -> int:
    return -(-layout.size // (8 * PROGRAM_WORD_BYTES))
