"""Training for the bundled pedestrian detector; start at `detector`. Needs PyTorch."""
