"""Backbones map images or clips to feature maps."""
