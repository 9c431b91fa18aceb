"""This package holds the training loop, which all methods share."""
