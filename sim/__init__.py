"""The generated RTL under cocotb and Verilator."""
