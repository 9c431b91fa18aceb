"""This package augments and transforms whole batches. Images are [B, H, W, C] in [-1, 1]."""
