"""This package draws samples from a generator, and scores them."""
