"""Devices, gradients, compilation and reduction over towers, on TensorFlow or JAX."""
