"""The convolution engine.

Only the walker and the sequencer ever wait. Every block after them takes one beat a cycle and
answers a fixed ``latency`` later, so the datapath has no handshakes and no resets.
"""
