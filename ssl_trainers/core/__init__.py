"""This package holds what all methods share: settings, the training loop, state and logs."""
