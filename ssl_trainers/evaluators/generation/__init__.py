"""Sampling from a generator, and the scores of its samples."""
