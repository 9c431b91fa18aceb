"""Batched augmentations and pretext transformations. Images are [B, H, W, C] in [-1, 1]."""
