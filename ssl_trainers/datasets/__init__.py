"""Find, decode, cache and sample examples. NumPy and Pillow only."""
