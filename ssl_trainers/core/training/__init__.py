"""The training loop, which all methods share."""
