"""This package builds generators, and the discriminators' parts that are not backbones."""
