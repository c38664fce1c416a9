"""What the host and the cocotb bench say to each other. They are separate processes."""

import struct

MAILBOX_BYTES = 128
SOCKET_VARIABLE = "CNNC_BENCH_SOCKET"
SEED_VARIABLE = "CNNC_BENCH_SEED"

PATIENCE = struct.Struct("<Q")
"""The host sends this, then any bytes for the core. The bench answers with the core's next bytes,
or with none after that many cycles."""
