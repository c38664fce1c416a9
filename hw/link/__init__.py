"""From the UART's pins to commands for the engine, and back.

Streams follow ``amaranth.lib.stream``: a beat moves when ``valid`` and ``ready`` are both high.
"""
