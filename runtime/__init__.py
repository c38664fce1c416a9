"""The host side: sources, the driver and its transports."""
