"""Losses are plain functions of tensors. They compute in float32, whatever the networks do."""

from ssl_trainers.losses.classification import correct, cross_entropy, sigmoid_cross_entropy
from ssl_trainers.losses.reconstruction import mean_squared_error

__all__ = ["correct", "cross_entropy", "mean_squared_error", "sigmoid_cross_entropy"]
