"""The engine for chips with a few thousand LUTs and a memory with one port.

It has the instructions and the arithmetic of the large engine, but walks, multiplies and
requantises in turn. Long batches keep the cost of taking turns small.
"""
