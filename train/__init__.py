"""Training. `datasets`, `checks`, `designs` and `export` do without PyTorch; the rest needs it."""
