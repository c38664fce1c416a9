"""The gateware, its layouts and parameters, and the bitstream flow."""
