"""An engine supplies devices, gradients, compilation and reductions, on TensorFlow or JAX.

A tower is a data-parallel replica: one device, with its share of each batch. A worker is a
process, and its local towers are those on its own devices.
"""
